/* What the parts of the shim share. Only names that begin with fg_ are exported. */
#define _GNU_SOURCE
#include <stdbool.h>

#include "flowgraph_private.h"
#include "python_api.h"

/* A row of the table, with the arguments of one call. The generated entries make these. */

typedef struct {
    const char *name;
    Type type;
    /* Whether it, or each element if it is an array, may be NULL or 0. */
    bool optional;
    /* For an array, the position of the parameter that holds its length, else -1. */
    int length;
    enum { INPUT, LENGTH, OUTPUT } role;
} Parameter;

typedef struct Call {
    const char *function;
    int32_t (*perform)(const struct Call *call);
    int slot, count;
    const Parameter *parameters;
    /* The address of each argument. */
    const void *const *arguments;
} Call;

/* calls.c */

/* Records why this thread's call fails, and returns `code`. */
__attribute__((format(printf, 2, 3))) int32_t fail(int32_t code, const char *format, ...);
/* Has the call performed with the GIL held, whatever state the host is in. */
int32_t forward(const Call *call);

/* marshal.c */

/* Each takes a list of inputs, and gives a status code with the outputs or a message. */
extern PyObject *answers[SLOTS];
int32_t call_python(const Call *call);
void clear_outputs(const Call *call);

/* handles.c. All but `handle_problem` return NULL or 0 if they fail. */

bool start_handles(void);
fg_handle issue(Type kind, PyObject *object);
/* A borrowed reference. */
PyObject *resolve(Type kind, fg_handle handle);
/* Fails with the reason why a handle did not resolve. */
int32_t handle_problem(const char *function, const char *label, Type kind, fg_handle handle);
/* The UTF-8 of a str, which lasts as long as the handle. */
const char *lend(fg_handle owner, PyObject *text);

/* locate.c */

/* Paths of at most PATH_MAX bytes. `site` is the folder that holds the package, or empty if that is not known. */
typedef struct {
    char executable[4096], library[4096], site[4096];
} Installation;

int32_t locate_python(Installation *found);

/* python.c */

bool python_is_running(void);
/* Starts Python, or joins the one that the host runs, and has it fill `answers`. */
int32_t connect_python(void);
/* Readies Python for a call from this thread. */
int32_t attach_thread(void);
