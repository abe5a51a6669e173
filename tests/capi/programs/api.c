/* The API, used rightly. */
#include "common.h"

#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static bool has_type(fg_value value, const char *expected) {
    const char *type;
    OK(fg_value_type(value, &type));
    return strcmp(type, expected) == 0;
}

static bool holds(fg_value value, int32_t dtype, const void *expected, size_t size) {
    char buffer[64] = {0};
    OK(fg_tensor_read(value, dtype, size, buffer));
    return memcmp(buffer, expected, size) == 0;
}

static fg_value evaluate(fg_graph graph, const char *name, fg_value feed, const char *fetch) {
    fg_session session;
    fg_value result;
    OK(fg_session_new(graph, NULL, &session));
    OK(fg_run(session, &name, &feed, feed != 0, &fetch, 1, NULL, &result));
    return result;
}

static fg_value through_a_graph(const char *type, fg_value value) {
    fg_graph graph;
    const char *name, *listed;
    OK(fg_graph_new(&graph));
    OK(fg_add_typed_placeholder(graph, "x", type));
    OK(fg_graph_input(graph, 0, &name, &listed));
    EXPECT(strcmp(name, "x") == 0 && strcmp(listed, type) == 0);
    return evaluate(graph, "x", value, "x");
}

static void values(void) {
    float numbers[] = {0.5f, 2};
    const char *text, *again;
    int64_t count, shape[2];
    int32_t kind;
    fg_value floats, words, flags, map, sequence, nothing, part;
    OK(fg_tensor_new(FG_FLOAT32, SIZES(2), 1, numbers, sizeof numbers, &floats));
    numbers[0] = 9;
    EXPECT(holds(through_a_graph("float32[batch]", floats), FG_FLOAT32, (float[]){0.5f, 2}, 8));
    OK(fg_tensor_new(FG_BOOL, SIZES(1, 2), 2, (uint8_t[]){255, 0}, 2, &flags));
    EXPECT(holds(through_a_graph("bool[...]", flags), FG_BOOL, (uint8_t[]){1, 0}, 2));
    OK(fg_tensor_shape(flags, 2, shape));
    EXPECT(shape[0] == 1 && shape[1] == 2);
    OK(fg_tensor_new(FG_BFLOAT16, SIZES(0, 3), 2, NULL, 0, &part));
    EXPECT(has_type(through_a_graph("bfloat16[?, 3]", part), "bfloat16[0, 3]"));
    OK(fg_tensor_read(part, FG_BFLOAT16, 0, NULL));

    OK(fg_strings_new(SIZES(2), 1, NAMES("na\xc3\xafve", ""), 2, &words));
    OK(fg_map_new(words, floats, &map));
    OK(fg_sequence_new((fg_value[]){map, map}, 2, &sequence));
    sequence = through_a_graph("sequence<map<string, float32>>", sequence);
    OK(fg_sequence_length(sequence, &count));
    EXPECT(count == 2 && has_type(sequence, "sequence<map<string, float32>>"));
    OK(fg_sequence_element(sequence, 1, &map));
    OK(fg_release(sequence));
    OK(fg_map_values(map, &part));
    EXPECT(holds(part, FG_FLOAT32, (float[]){0.5f, 2}, 8));
    OK(fg_map_keys(map, &part));
    OK(fg_string_read(part, 0, &text, &count));
    EXPECT(count == 6);
    OK(fg_string_read(part, 1, &again, &count));
    EXPECT(count == 0 && strcmp(again, "") == 0 && strcmp(text, "na\xc3\xafve") == 0);

    OK(fg_sequence_new(NULL, 0, &sequence));
    EXPECT(has_type(through_a_graph("sequence<int64[?]>", sequence), "sequence<int64[?]>"));
    OK(fg_empty_optional_new(&nothing));
    OK(fg_value_kind(through_a_graph("optional<float32[2]>", nothing), &kind));
    EXPECT(kind == FG_KIND_EMPTY_OPTIONAL);
    OK(fg_value_kind(through_a_graph("optional<float32[2]>", floats), &kind));
    EXPECT(kind == FG_KIND_TENSOR);
}

static fg_attributes new_attributes(void) {
    fg_attributes attributes;
    OK(fg_attributes_new(&attributes));
    return attributes;
}

static void ops(void) {
    fg_graph graph;
    fg_attributes given;
    fg_value x, three;
    OK(fg_graph_new(&graph));
    OK(fg_tensor_new(FG_FLOAT32, SIZES(2, 2), 2, (float[]){-4, 2, 3, 8}, 16, &x));
    OK(fg_tensor_new(FG_FLOAT32, NULL, 0, (float[]){3}, 4, &three));
    OK(fg_add_placeholder(graph, "x", FG_FLOAT32, SIZES(-1, 2), 2));
    OK(fg_add_constant(graph, "three", three));

    OK(fg_add_op(graph, "Clip", "clipped", NAMES("x", NULL, "three"), 3, 0, 0));
    EXPECT(holds(evaluate(graph, "x", x, "clipped"), FG_FLOAT32, (float[]){-4, 2, 3, 3}, 16));
    OK(fg_set_float(given = new_attributes(), "alpha", 0.5));
    OK(fg_add_op(graph, "LeakyRelu", "leaky", NAMES("x"), 1, given, 0));
    OK(fg_set_ints(given = new_attributes(), "perm", SIZES(1, 0), 2));
    OK(fg_add_op(graph, "Transpose", "turned", NAMES("leaky"), 1, given, 0));
    OK(fg_set_string(given = new_attributes(), "to", "int32"));
    OK(fg_add_op(graph, "Cast", "whole", NAMES("turned"), 1, given, 0));
    OK(fg_set_int(given = new_attributes(), "num_outputs", 2));
    OK(fg_add_op(graph, "Split", "rows", NAMES("whole"), 1, given, 0));
    EXPECT(holds(evaluate(graph, "x", x, "rows:0"), FG_INT32, (int32_t[]){-2, 3}, 8));
    EXPECT(holds(evaluate(graph, "x", x, "rows:1"), FG_INT32, (int32_t[]){2, 8}, 8));
    OK(fg_set_string(given = new_attributes(), "type", "int64[2]"));
    OK(fg_add_op(graph, "Optional", "nothing", NULL, 0, given, 0));
    EXPECT(has_type(evaluate(graph, "x", 0, "nothing"), "optional<int64[2]>"));

    /* A control edge puts a constant into a branch. */
    fg_value yes;
    OK(fg_tensor_new(FG_BOOL, NULL, 0, "\1", 1, &yes));
    OK(fg_add_placeholder(graph, "flag", FG_BOOL, NULL, 0));
    OK(fg_add_op(graph, "Switch", "switch", NAMES("flag", "flag"), 2, 0, 0));
    OK(fg_add_op(graph, "Identity", "no", NAMES("switch:0"), 1, 0, 0));
    OK(fg_add_op(graph, "Identity", "yes", NAMES("switch:1"), 1, 0, 0));
    OK(fg_add_constant(graph, "five", scalar(5)));
    OK(fg_add_constant(graph, "six", scalar(6)));
    OK(fg_add_control(graph, "five", "no"));
    OK(fg_add_control(graph, "six", "yes"));
    OK(fg_add_op(graph, "Merge", "chosen", NAMES("five", "six"), 2, 0, 0));
    EXPECT(holds(evaluate(graph, "flag", yes, "chosen"), FG_INT32, (int32_t[]){6}, 4));
}

static void files(void) {
    fg_graph graph = build_loop(), loaded;
    fg_value dot;
    const char *text, *type;
    int64_t count;
    OK(fg_graph_set_outputs(graph, NAMES("exit"), 1));
    OK(fg_graph_save(graph, argument));
    OK(fg_graph_load(argument, &loaded));
    OK(fg_graph_output(loaded, 0, &text, &type));
    EXPECT(strcmp(text, "exit") == 0 && strcmp(type, "int32[]") == 0);
    EXPECT(holds(evaluate(loaded, "input", scalar(3), "exit"), FG_INT32, (int32_t[]){11}, 4));
    OK(fg_graph_to_dot(loaded, &dot));
    OK(fg_string_read(dot, 0, &text, &count));
    EXPECT(strstr(text, "digraph") && strstr(text, "myframe") && count == (int64_t)strlen(text));
}

static fg_run_options options;

static void *cancel_soon(void *unused) {
    usleep(200000);
    fg_cancel(&options);
    return unused;
}

static void cancel_on_signal(int number) { fg_cancel(&options); }

static void limits(void) {
    fg_graph graph = build_loop();
    fg_session session;
    pthread_t thread;
    int32_t end;
    OK(fg_session_new(graph, argument, &session));
    options = (fg_run_options){sizeof options, .max_iterations = 5};
    FAILS(run_loop(session, 0, &options, &end), FG_RESOURCE_EXHAUSTED, "max_iterations=5");

    /* With a step of zero the loop never ends. The open session sees the edit. */
    add_literal(graph, "zero", 0);
    OK(fg_update_input(graph, "add", 1, "zero"));
    options = (fg_run_options){sizeof options, .timeout = 0.1};
    FAILS(run_loop(session, 0, &options, &end), FG_DEADLINE_EXCEEDED, "timeout");

    options = (fg_run_options){sizeof options};
    pthread_create(&thread, NULL, cancel_soon, NULL);
    FAILS(run_loop(session, 0, &options, &end), FG_CANCELLED, "cancelled");
    pthread_join(thread, NULL);
    FAILS(run_loop(session, 42, &options, &end), FG_CANCELLED, "cancelled");

    options.cancelled = 0;
    signal(SIGALRM, cancel_on_signal);
    ualarm(200000, 0);
    FAILS(run_loop(session, 0, &options, &end), FG_CANCELLED, "cancelled");

    options.cancelled = 0;
    OK(run_loop(session, 42, &options, &end));
    EXPECT(end == 42);
}

static fg_graph shared_graph;
static fg_session shared_session;

static void *edit_and_run(void *number) {
    char name[32];
    for (int i = 0; i < 100; i++) {
        int32_t end;
        snprintf(name, sizeof name, "node_%d_%d", (int)(intptr_t)number, i);
        OK(fg_add_op(shared_graph, "Neg", name, NAMES("input"), 1, 0, 0));
        OK(fg_update_input(shared_graph, "merge", 1, "next"));
        FAILS(fg_add_op(shared_graph, "Neg", name, NAMES("input"), 1, 0, 0), FG_ALREADY_EXISTS, name);
        OK(run_loop(shared_session, i, NULL, &end));
        EXPECT(end == (i > 10 ? i : 11) && strstr(fg_last_error(), name));
    }
    return NULL;
}

static void threads(void) {
    pthread_t crowd[8];
    int64_t count;
    shared_graph = build_loop();
    OK(fg_session_new(shared_graph, NULL, &shared_session));
    for (intptr_t i = 0; i < 8; i++) pthread_create(&crowd[i], NULL, edit_and_run, (void *)i);
    for (int i = 0; i < 8; i++) pthread_join(crowd[i], NULL);
    OK(fg_graph_output_count(shared_graph, &count));
    EXPECT(count == 801 && live_handles() == 2);
}

static int thread_count(void) {
    glob_t found;
    EXPECT(glob("/proc/self/task/*", 0, NULL, &found) == 0);
    return found.gl_pathc;
}

static void team(void) {
    static float zeros[1 << 20];
    fg_graph graph;
    fg_session alone, five;
    fg_value feed, result;
    OK(fg_graph_new(&graph));
    OK(fg_add_typed_placeholder(graph, "x", "float32[?]"));
    OK(fg_add_op(graph, "Exp", "y", NAMES("x"), 1, 0, 0));
    OK(fg_tensor_new(FG_FLOAT32, SIZES(1 << 20), 1, zeros, sizeof zeros, &feed));
    OK(fg_session_new_with(graph, "native", NULL, 1, &alone));
    OK(fg_session_new_with(graph, "native", NULL, 5, &five));
    OK(fg_run(alone, NAMES("x"), &feed, 1, NAMES("y"), 1, NULL, &result));
    int before = thread_count();
    OK(fg_run(five, NAMES("x"), &feed, 1, NAMES("y"), 1, NULL, &result));
    EXPECT(thread_count() == before + 4);
}

static void many_runs(void) {
    fg_session session;
    int32_t end;
    long before = 0;
    OK(fg_session_new(build_loop(), "python", &session));
    for (int i = 0; i < 40000; i++) {
        if (i == 1000) before = resident_kb();
        OK(run_loop(session, 42, NULL, &end));
    }
    EXPECT(resident_kb() - before < 500 && live_handles() == 2);
}

SCENES(SCENE(values), SCENE(ops), SCENE(files), SCENE(limits), SCENE(threads), SCENE(team), SCENE(many_runs))
