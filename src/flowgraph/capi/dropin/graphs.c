/* Graphs, and questions about their operations. */
#include "dropin.h"

TF_Graph *TF_NewGraph(void) {
    TF_Graph *graph = allocate(1, sizeof *graph);
    graph->users = 1;
    pthread_mutex_init(&graph->lock, NULL);
    /* If Python does not start, every later call says why. */
    fg_tf_graph_new(&graph->handle);
    return graph;
}

void TF_DeleteGraph(TF_Graph *graph) {
    if (!graph || __atomic_sub_fetch(&graph->users, 1, __ATOMIC_ACQ_REL)) return;
    for (int64_t i = 0; i < graph->capacity; i++) free(graph->operations[i]);
    free(graph->operations);
    fg_release(graph->handle);
    pthread_mutex_destroy(&graph->lock);
    free(graph);
}

TF_Operation *operation_at(TF_Graph *graph, int64_t position) {
    TF_Operation found = {.graph = graph};
    if (fg_tf_operation(graph->handle, position, &found.name, &found.op, &found.input_count, &found.output_count))
        return NULL;
    pthread_mutex_lock(&graph->lock);
    if (position >= graph->capacity) {
        TF_Operation **wider = allocate(2 * position + 1, sizeof *wider);
        for (int64_t i = 0; i < graph->capacity; i++) wider[i] = graph->operations[i];
        free(graph->operations);
        graph->operations = wider;
        graph->capacity = 2 * position + 1;
    }
    if (!graph->operations[position]) *(graph->operations[position] = allocate(1, sizeof found)) = found;
    TF_Operation *operation = graph->operations[position];
    pthread_mutex_unlock(&graph->lock);
    return operation;
}

char *spell(const char *name, int port) {
    char *spelling = allocate(strlen(name) + sizeof ":-2147483648", 1);
    sprintf(spelling, port == CONTROL ? "^%s" : "%s:%d", name, port);
    return spelling;
}

char *name_in(const TF_Graph *graph, TF_Output output, TF_Status *status) {
    if (output.oper && output.oper->graph == graph) return spell(output.oper->name, output.index);
    refuse(status, TF_INVALID_ARGUMENT,
           output.oper ? "An operation belongs to another graph."
                       : "An operation is NULL. See whether TF_FinishOperation or TF_GraphOperationByName failed.");
    return NULL;
}

Names names_in(const TF_Graph *graph, const TF_Output *outputs, int count, TF_Status *status) {
    if (count < 0) refuse(status, TF_INVALID_ARGUMENT, "A number of tensors or operations is negative.");
    Names names = {allocate(count < 0 ? 0 : count, sizeof *names.items), 0};
    for (; names.count < count; names.count++) names.items[names.count] = name_in(graph, outputs[names.count], status);
    return names;
}

void release_names(Names names) {
    for (int i = 0; i < names.count; i++) free((char *)names.items[i]);
    free(names.items);
}

TF_Operation *TF_GraphOperationByName(TF_Graph *graph, const char *name) {
    int64_t position;
    return fg_tf_position(graph->handle, name, &position) ? NULL : operation_at(graph, position);
}

TF_Operation *TF_GraphNextOperation(TF_Graph *graph, size_t *position) {
    TF_Operation *operation = operation_at(graph, *position);
    if (operation) ++*position;
    return operation;
}

typedef struct {
    int64_t rank, dims[64];
} Shape;

static Shape shape_of(const TF_Graph *graph, TF_Output output, TF_Status *status) {
    Shape shape = {.rank = -1};
    begin(status);
    char *name = name_in(graph, output, status);
    if (name && !note(status, fg_tf_shape(graph->handle, name, 64, &shape.rank, shape.dims))) shape.rank = -1;
    free(name);
    return shape;
}

int TF_GraphGetTensorNumDims(TF_Graph *graph, TF_Output output, TF_Status *status) {
    return shape_of(graph, output, status).rank;
}

void TF_GraphGetTensorShape(TF_Graph *graph, TF_Output output, int64_t *dims, int rank, TF_Status *status) {
    Shape shape = shape_of(graph, output, status);
    if (shape.rank != rank)
        refuse(status, TF_INVALID_ARGUMENT, "That is not the tensor's rank. Ask TF_GraphGetTensorNumDims.");
    else
        for (int axis = 0; axis < rank; axis++) dims[axis] = shape.dims[axis];
}

void TF_GraphSetTensorShape(TF_Graph *graph, TF_Output output, const int64_t *dims, int rank, TF_Status *status) {
    begin(status);
    char *name = name_in(graph, output, status);
    if (name && rank >= 0) note(status, fg_tf_set_shape(graph->handle, name, dims, rank));
    free(name);
}

void TF_GraphToGraphDef(TF_Graph *graph, TF_Buffer *graph_def, TF_Status *status) {
    fg_value bytes;
    begin(status);
    if (note(status, fg_tf_export(graph->handle, &bytes))) fill_buffer(graph_def, bytes, status);
}

void TF_UpdateEdge(TF_Graph *graph, TF_Output source, TF_Input target, TF_Status *status) {
    begin(status);
    char *tensor = name_in(graph, source, status), *node = name_in(graph, (TF_Output){target.oper, CONTROL}, status);
    if (tensor && node) note(status, fg_tf_update_edge(graph->handle, target.oper->name, target.index, tensor));
    free(tensor);
    free(node);
}

const char *TF_OperationName(TF_Operation *operation) { return operation->name; }
const char *TF_OperationOpType(TF_Operation *operation) { return operation->op; }
int TF_OperationNumInputs(TF_Operation *operation) { return operation->input_count; }
int TF_OperationNumOutputs(TF_Operation *operation) { return operation->output_count; }

TF_Output TF_OperationInput(TF_Input input) {
    int64_t position, port;
    TF_Graph *graph = input.oper->graph;
    if (fg_tf_source(graph->handle, input.oper->name, input.index, &position, &port)) return (TF_Output){NULL, -1};
    return (TF_Output){operation_at(graph, position), port};
}

TF_DataType TF_OperationInputType(TF_Input input) { return TF_OperationOutputType(TF_OperationInput(input)); }

TF_DataType TF_OperationOutputType(TF_Output output) {
    int32_t dtype = 0;
    if (!output.oper) return dtype;
    char *name = spell(output.oper->name, output.index);
    fg_tf_dtype(output.oper->graph->handle, name, &dtype);
    free(name);
    return dtype;
}
