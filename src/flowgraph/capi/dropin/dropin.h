/* What the parts of the drop-in share. It is a client of libflowgraph, to which it names tensors as a GraphDef does. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "c_api.h"
#include "flowgraph_private.h"

struct TF_Status {
    TF_Code code;
    char *message;
};

struct TF_Graph {
    fg_tf_graph handle;
    /* The program, and each session. */
    int users;
    /* By position in the graph, each made when the program first gets to see it. */
    TF_Operation **operations;
    int64_t capacity;
    pthread_mutex_t lock;
};

struct TF_Operation {
    TF_Graph *graph;
    const char *name, *op;
    int64_t input_count, output_count;
};

/* The port that stands for an operation itself. */
enum { CONTROL = -1 };

/* statuses.c. Those with a status return whether all is well. */

/* Zeroed memory. Most of TensorFlow's functions cannot report that there is none, so this aborts as they do. */
void *allocate(size_t count, size_t size);
bool refuse(TF_Status *status, TF_Code code, const char *message);
/* Notes the code of a call of libflowgraph. A failure that `status` already holds is kept. */
bool note(TF_Status *status, int32_t code);
/* Begins a call with the failure that an earlier one had no way to report, if there was one. */
bool inherit(TF_Status *status, const TF_Status *earlier);
void begin(TF_Status *status);

/* tensors.c */

bool to_value(const TF_Tensor *tensor, fg_value *value, TF_Status *status);
/* The same for a value that is released before the program's call returns. A large tensor is then not copied. */
bool to_passing_value(const TF_Tensor *tensor, fg_value *value, TF_Status *status);
/* If the value `is_own`, nothing else uses its memory, and a large tensor need not copy that. */
TF_Tensor *from_value(fg_value value, bool is_own, TF_Status *status);
/* A copy, after which it releases the value. */
TF_Tensor *taken(fg_value value, TF_Status *status);
/* Copies a tensor of bytes into an empty buffer, unless that is NULL, and releases the tensor. */
void fill_buffer(TF_Buffer *buffer, fg_value bytes, TF_Status *status);

/* graphs.c */

/* NULL if there is no such position. */
TF_Operation *operation_at(TF_Graph *graph, int64_t position);
/* `name:port` or `^name`, for the caller to free. */
char *spell(const char *name, int port);
/* The same for an output that must be in `graph`, or NULL if it is not. */
char *name_in(const TF_Graph *graph, TF_Output output, TF_Status *status);

typedef struct {
    const char **items;
    int count;
} Names;

Names names_in(const TF_Graph *graph, const TF_Output *outputs, int count, TF_Status *status);
void release_names(Names names);
