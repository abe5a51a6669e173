/* Makes the mistake that the command line names, and prints the status. */
#include "tensorflow_common.h"

static void rewire(const char *node, int index, TF_Output source) {
    TF_UpdateEdge(graph, source, (TF_Input){named(node).oper, index}, status);
}

static void run_loop(void) {
    TF_Tensor *result = run(named("input"), scalar(0), named("exit"));
    if (result) printf("%d\n", *(int32_t *)TF_TensorData(result));
}

static void import(const void *data, size_t length) {
    TF_GraphImportGraphDef(graph, TF_NewBufferFromString(data, length), TF_NewImportGraphDefOptions(), status);
}

/* As a Pascal binding declares it. */
long long wide_code(TF_Status *) __asm__("TF_GetCode");

#define CASE(name) if (strcmp(argv[1], #name) == 0)

int main(int argc, char **argv) {
    start_afresh();
    build_loop(placeholder("input", TF_INT32, NULL, 0));
    CASE(no_back_edge) rewire("merge", 1, named("enter")), run_loop();
    CASE(not_constant) rewire("add", 1, enter("once", named("one"), 0)), run_loop();
    CASE(outside_the_frame) rewire("add", 1, named("one")), run_loop();
    CASE(edit_after_a_run) run_loop(), rewire("add", 1, named("enter_ten")), run_loop();
    CASE(wrong_dtype) rewire("enter_one", 0, placeholder("real", TF_FLOAT, NULL, 0));
    CASE(no_such_input) rewire("merge", 2, named("next"));
    CASE(no_such_output) TF_FinishOperation(unary("Neg", "neg", (TF_Output){named("switch").oper, 2}), status);
    CASE(null_operation) run(named("typo"), scalar(0), named("exit"));
    CASE(null_tensor) TF_SetAttrTensor(TF_NewOperation(graph, "Const", "c"), "value", NULL, status);
    CASE(taken_name) TF_FinishOperation(unary("Neg", "add", named("input")), status);
    CASE(unsupported) TF_FinishOperation(unary("DecodeWav", "sound", named("input")), status);
    CASE(not_a_graphdef) import("node { name: 'x' }", 18);
    CASE(closed) TF_CloseSession(session, status), run_loop();
    CASE(other_graph) {
        TF_Output input = named("input");
        graph = TF_NewGraph();
        TF_FinishOperation(unary("Neg", "neg", input), status);
    }
    CASE(deleted_graph) {
        TF_Output input = named("input"), output = named("exit");
        TF_DeleteGraph(graph);
        printf("%d\n", *(int32_t *)TF_TensorData(run(input, scalar(0), output)));
    }
    CASE(imported_unsupported) {
        import("\x0a\x0a\x0a\x01q\x12\x05" "Stage", 12);
        const TF_Operation *target = named("q").oper;
        TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &target, 1, NULL, status);
    }
    CASE(timeout) {
        TF_SessionOptions *options = TF_NewSessionOptions();
        TF_SetConfig(options, "\x10\x03\x58\x64", 4, status);
        session = TF_NewSession(graph, options, status);
        rewire("enter_one", 0, constant("zero", 0)), run_loop();
    }
    printf("%lld %s\n", wide_code(status), TF_Message(status));
    return 0;
}
