/* Runs the library `model` many times, with sizes that change and with each kind of failure. */
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(int count, char **arguments) {
    static float table[3000];
    int statuses[17] = {0};
    model_session *session = NULL;
    for (int run = 0; run < atoi(arguments[count - 1]); run++) {
        if (run % 1000 == 0) {
            model_free(session);
            session = model_new();
            model_set_limits(session, 0, 4);
        }
        int kind = run % 10;
        int64_t size = run % 101 == 0 ? 3000 : 1 + run % 23, at = kind == 1 ? size : 0, trips = kind == 2 ? 9 : run % 3;
        int64_t fill = kind == 3 ? (int64_t)1 << 45 : run % 5;
        fg_array outputs[3], inputs[] = {
            {kind == 4 ? FG_INT8 : FG_FLOAT32, 1, &size, kind == 5 ? NULL : table},
            {FG_INT64, 0, NULL, &at}, {FG_INT64, 0, NULL, &trips}, {FG_INT64, 1, (int64_t[]){1}, &fill},
        };
        if (kind == 6) model_cancel(session);
        statuses[model_run(session, inputs, outputs)]++;
    }
    model_free(session);
    printf("%d %d %d %d\n", statuses[FG_OK], statuses[FG_INVALID_ARGUMENT], statuses[FG_RESOURCE_EXHAUSTED], statuses[FG_CANCELLED]);
}
