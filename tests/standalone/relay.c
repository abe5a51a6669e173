/* Runs the library `model` on each set of inputs that it reads, and writes the status and the outputs or the message.
   An array is its dtype, rank, sizes and number of bytes as 64-bit words, then its data. */
#include "model.h"

#ifdef _WIN32
#define read _read
#define write _write
int read(int, void *, unsigned), write(int, const void *, unsigned), _setmode(int, int);
void *malloc(size_t), exit(int);
#else
#include <stdlib.h>
#include <unistd.h>
#endif

static void *take(int64_t size) {
    char *bytes = malloc(size + 1);
    for (int64_t done = 0, count; done < size; done += count)
        if ((count = read(0, bytes + done, size - done)) <= 0) exit(0);
    return bytes;
}

static void give(const void *bytes, int64_t size) {
    for (int64_t done = 0, count; done < size; done += count)
        if ((count = write(1, (const char *)bytes + done, size - done)) <= 0) exit(1);
}

static int64_t take_word(void) { return *(int64_t *)take(8); }
static void give_word(int64_t word) { give(&word, 8); }

static int64_t item_size(int32_t dtype) {
    if (dtype == FG_FLOAT64 || dtype == FG_INT64 || dtype == FG_UINT64) return 8;
    if (dtype == FG_FLOAT32 || dtype == FG_INT32 || dtype == FG_UINT32) return 4;
    return dtype == FG_FLOAT16 || dtype == FG_INT16 || dtype == FG_UINT16 ? 2 : 1;
}

int main(void) {
#ifdef _WIN32
    _setmode(0, 0x8000), _setmode(1, 0x8000);
#endif
    model_session *session = model_new();
    fg_array *inputs = malloc(sizeof *inputs * model_input_count()), *outputs = malloc(sizeof *outputs * model_output_count());
    model_set_threads(session, 3);
    model_set_limits(session, 200, 0);
    for (;;) {
        for (fg_array *x = inputs; x < inputs + model_input_count(); x++) {
            x->dtype = take_word(), x->rank = take_word();
            x->shape = take(8 * x->rank);
            x->data = take(take_word());
        }
        int32_t status = model_run(session, inputs, outputs);
        give_word(status);
        if (status != FG_OK) {
            for (const char *letter = model_error(session); *letter; letter++) give(letter, 1);
            give("\n", 1);
            continue;
        }
        for (fg_array *y = outputs; y < outputs + model_output_count(); y++) {
            int64_t size = item_size(y->dtype);
            for (int axis = 0; axis < y->rank; axis++) size *= y->shape[axis];
            give_word(y->dtype), give_word(y->rank), give(y->shape, 8 * y->rank), give(y->data, size);
        }
    }
}

#ifdef _WIN32
/* The program is linked without the start-up code of a C library. */
void __main(void) {}
#endif
