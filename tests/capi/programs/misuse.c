/* Every mistake gets a code and a message, and zeroed outputs. */
#include "common.h"

static void handles(void) {
    fg_graph graph = build_loop(), other;
    fg_value value = scalar(1);
    fg_session session = 7;
    int32_t number = 7;
    INVALID(fg_graph_check(0), "`graph` is a null handle");
    INVALID(fg_graph_check(12345), "not a handle");
    INVALID(fg_graph_check(UINT64_MAX), "not a handle");
    INVALID(fg_session_new(value, NULL, &session), "`graph` is an fg_value, but must be an fg_graph");
    EXPECT(session == 0);
    INVALID(fg_tensor_dtype(graph, &number), "`tensor` is an fg_graph, but must be an fg_value");
    EXPECT(number == 0);
    INVALID(fg_sequence_new((fg_value[]){value, graph}, 2, &other), "`elements[1]` is an fg_graph");
    INVALID(fg_add_op(graph, "Neg", "neg", NAMES("input"), 1, value, 0), "must be an fg_attributes");

    /* A session outlives its graph's handle, and that handle is not given out again. */
    OK(fg_session_new(graph, NULL, &session));
    OK(fg_release(graph));
    OK(fg_graph_new(&other));
    INVALID(fg_graph_check(graph), "released already");
    INVALID(fg_release(graph), "released already");
    OK(run_loop(session, 0, NULL, &number));
    EXPECT(number == 11);
    OK(fg_release(0));
    EXPECT(live_handles() == 3);
}

static void pointers(void) {
    fg_graph graph = build_loop();
    fg_value value;
    int64_t before = live_handles();
    INVALID(fg_graph_new(NULL), "fg_graph_new: `graph` is NULL");
    INVALID(fg_graph_save(graph, NULL), "`path` is NULL");
    INVALID(fg_add_op(graph, "Neg", "neg", NULL, 1, 0, 0), "`inputs` is NULL");
    INVALID(fg_add_op(graph, "Neg", "neg", NAMES("input"), -1, 0, 0), "`input_count` is negative");
    INVALID(fg_graph_set_outputs(graph, NAMES("exit", NULL), 2), "`names[1]` is NULL");
    INVALID(fg_tensor_new(FG_INT32, NULL, 0, NULL, 4, &value), "`data` is NULL");
    INVALID(fg_cancel(NULL), "`options` is NULL");
    INVALID(fg_add_placeholder(graph, "caf\xe9", FG_INT32, NULL, 0), "`name` is not UTF-8");
    INVALID(fg_strings_new(NULL, 0, NAMES("\xff"), 1, &value), "not UTF-8");
    EXPECT(live_handles() == before);
}

static void tensors(void) {
    const float data[] = {1, 2, 3, 4, 5, 6};
    float buffer[6] = {9, 9, 9, 9, 9, 9};
    int64_t shape[2] = {9, 9}, count;
    const char *text;
    fg_value value, other;
    INVALID(fg_tensor_new(99, NULL, 0, data, 4, &value), "99 is not an element type");
    INVALID(fg_tensor_new(FG_STRING, NULL, 0, data, 8, &value), "fg_strings_new");
    INVALID(fg_tensor_new(FG_FLOAT32, SIZES(2, 3), 2, data, 20, &value), "takes 24 bytes, not 20");
    INVALID(fg_tensor_new(FG_FLOAT32, SIZES(-2, -3), 2, data, 24, &value), "negative size");
    INVALID(fg_tensor_new(FG_FLOAT32, SIZES(1LL << 62, 4), 2, data, 0, &value), "bytes, not 0");
    INVALID(fg_tensor_new(FG_FLOAT32, SIZES(1LL << 62, 4, 0), 3, data, 0, &value), "cannot have the shape");
    INVALID(fg_strings_new(SIZES(2), 1, NAMES("a"), 1, &value), "takes 2 strings, not 1");

    OK(fg_tensor_new(FG_FLOAT32, SIZES(2, 3), 2, data, sizeof data, &value));
    FAILS(fg_tensor_read(value, FG_FLOAT32, 20, buffer), FG_OUT_OF_RANGE, "room for 20 bytes, but 24 are needed");
    EXPECT(buffer[4] == 0 && buffer[5] == 9);
    FAILS(fg_tensor_shape(value, 1, shape), FG_OUT_OF_RANGE, "room for 1 elements, but 2 are needed");
    EXPECT(shape[0] == 0 && shape[1] == 9);
    INVALID(fg_tensor_read(value, FG_INT32, sizeof buffer, buffer), "float32[2, 3], not a tensor of int32");
    INVALID(fg_string_read(value, 0, &text, &count), "not a tensor of string");
    INVALID(fg_sequence_length(value, &count), "is a tensor, of type float32[2, 3], not a sequence");
    INVALID(fg_map_keys(value, &other), "not a map");
    INVALID(fg_map_new(value, value, &other), "two tensors of rank 1");

    OK(fg_sequence_new(&value, 1, &other));
    INVALID(fg_tensor_rank(other, &count), "is a sequence, of type sequence<float32[2, 3]>, not a tensor");
    FAILS(fg_sequence_element(other, 1, &value), FG_OUT_OF_RANGE, "there are 1 elements");
    FAILS(fg_sequence_element(other, -1, &value), FG_OUT_OF_RANGE, "-1");
    OK(fg_strings_new(SIZES(2), 1, NAMES("a", "a"), 2, &value));
    INVALID(fg_map_new(value, value, &other), "occurs twice");
}

static void graphs(void) {
    fg_graph graph = build_loop(), loaded;
    fg_attributes attributes;
    const char *name, *type;
    FAILS(fg_graph_load("missing.onnx", &loaded), FG_NOT_FOUND, "missing.onnx");
    FAILS(fg_add_op(graph, "Neg", "add", NAMES("input"), 1, 0, 0), FG_ALREADY_EXISTS, "'add' is taken");
    FAILS(fg_add_op(graph, "Neg", "add:0", NAMES("input"), 1, 0, 0), FG_ALREADY_EXISTS, "'add:0' is taken");
    FAILS(fg_graph_input(graph, 1, &name, &type), FG_OUT_OF_RANGE, "there are 1 inputs");
    INVALID(fg_add_op(graph, "Neg", "", NAMES("input"), 1, 0, 0), "cannot be named");
    INVALID(fg_add_op(graph, "Swich", "x", NAMES("input"), 1, 0, 0), "Did you mean 'Switch'?");
    INVALID(fg_add_op(graph, "Merge", "x", NAMES("enter", "later"), 2, 0, 0), "give FG_PENDING");
    INVALID(fg_add_op(graph, "Enter", "x", NAMES("input"), 1, 0, 0), "needs the attribute 'frame_name'");
    INVALID(fg_add_op(graph, "Split", "x", NAMES("input"), 1, 0, INT64_MAX), "`output_count`");
    INVALID(fg_add_typed_placeholder(graph, "x", "sequence<float32"), "is not a type");
    INVALID(fg_update_input(graph, "merge", 2, "next"), "it has 2 inputs");
    OK(fg_attributes_new(&attributes));
    INVALID(fg_set_int(attributes, "to", FG_INT32), "Set it as a string");
    OK(fg_graph_check(graph));
    OK(fg_update_input(graph, "merge", 1, FG_PENDING));
    INVALID(fg_graph_check(graph), "Input 1 of Merge 'merge' is still PENDING");
}

static void runs(void) {
    fg_graph graph = build_loop();
    fg_session session;
    fg_value feeds[] = {scalar(1), scalar(2)}, results[] = {7, 7};
    fg_run_options options = {0};
    int32_t end;
    INVALID(fg_session_new(graph, "natve", &session), "Did you mean 'native'?");
    INVALID(fg_session_new_with(graph, NULL, NULL, -1, &session), "or 0 for all cores");
    OK(fg_session_new(graph, NULL, &session));
    int64_t before = live_handles();
    INVALID(fg_run(session, NAMES("input"), feeds, 1, NAMES("exit", "exitt"), 2, NULL, results), "'exitt'");
    EXPECT(results[0] == 0 && results[1] == 0);
    INVALID(fg_run(session, NULL, NULL, 0, NAMES("exit"), 1, NULL, results), "need a feed for 'input'");
    INVALID(fg_run(session, NAMES("input", "input"), feeds, 2, NAMES("exit"), 1, NULL, results), "fed twice");
    INVALID(run_loop(session, 0, &options, &end), "sizeof(fg_run_options)");
    options = (fg_run_options){sizeof options, .timeout = -1};
    INVALID(run_loop(session, 0, &options, &end), "`timeout` is -1");
    EXPECT(live_handles() == before);
}

SCENES(SCENE(handles), SCENE(pointers), SCENE(tensors), SCENE(graphs), SCENE(runs))
