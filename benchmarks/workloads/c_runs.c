/* Runs of the example's loop, as a library that the harness calls. */
#define main example_main
#include "../../examples/c/loop.c"
#undef main

int32_t runs(int count) {
    static const char *input = "input", *output = "exit";
    static fg_session session;
    int32_t end = 0;
    if (!session) must(fg_session_new(build_loop(), NULL, &session));
    while (count--) {
        fg_value feed = scalar(0), result;
        must(fg_run(session, &input, &feed, 1, &output, 1, NULL, &result));
        must(fg_tensor_read(result, FG_INT32, sizeof end, &end));
        must(fg_release(feed));
        must(fg_release(result));
    }
    return end;
}
