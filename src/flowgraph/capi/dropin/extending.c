/* Adding whole loops, and gradients. */
#include "dropin.h"

static TF_Output placeholder(TF_Graph *graph, const char *stem, int index, TF_DataType type, TF_Status *status) {
    char name[32];
    snprintf(name, sizeof name, "%s_input%d", stem, index);
    TF_OperationDescription *description = TF_NewOperation(graph, "Placeholder", name);
    TF_SetAttrType(description, "dtype", type);
    return (TF_Output){TF_FinishOperation(description, status), 0};
}

/* One array holds the inputs of the condition, those of the body, the body's outputs, and the first values. */
static const TF_Output *firsts_of(const TF_WhileParams *loop) { return loop->body_outputs + loop->ninputs; }

TF_WhileParams TF_NewWhile(TF_Graph *graph, TF_Output *inputs, int count, TF_Status *status) {
    begin(status);
    if (count < 1) refuse(status, TF_INVALID_ARGUMENT, "A loop needs a variable. Give TF_NewWhile one input or more.");
    release_names(names_in(graph, inputs, count, status));
    if (status->code != TF_OK) return (TF_WhileParams){0};
    TF_Output *all = allocate(4 * (size_t)count, sizeof *all);
    TF_WhileParams loop = {count, TF_NewGraph(), all, {NULL, -1}, TF_NewGraph(), all + count, all + 2 * count, NULL};
    for (int i = 0; i < count && status->code == TF_OK; i++) {
        TF_DataType type = TF_OperationOutputType(all[3 * count + i] = inputs[i]);
        all[i] = placeholder(loop.cond_graph, "cond", i, type, status);
        all[count + i] = placeholder(loop.body_graph, "body", i, type, status);
    }
    if (status->code == TF_OK) return loop;
    TF_AbortWhile(&loop);
    return (TF_WhileParams){0};
}

void TF_AbortWhile(const TF_WhileParams *loop) {
    TF_DeleteGraph(loop->cond_graph);
    TF_DeleteGraph(loop->body_graph);
    free((void *)loop->cond_inputs);
}

void TF_FinishWhile(const TF_WhileParams *loop, TF_Status *status, TF_Output *outputs) {
    int count = loop->ninputs;
    begin(status);
    if (count < 1 || !loop->name || !loop->cond_output.oper) {
        refuse(status, TF_INVALID_ARGUMENT, "The loop lacks its `name` or `cond_output`, or TF_NewWhile failed.");
        TF_AbortWhile(loop);
        return;
    }
    TF_Graph *graph = firsts_of(loop)->oper->graph;
    Names firsts = names_in(graph, firsts_of(loop), count, status),
          tested = names_in(loop->cond_graph, loop->cond_inputs, count, status),
          condition = names_in(loop->cond_graph, &loop->cond_output, 1, status),
          given = names_in(loop->body_graph, loop->body_inputs, count, status),
          nexts = names_in(loop->body_graph, loop->body_outputs, count, status);
    int64_t *exits = allocate(count, sizeof *exits);
    if (status->code == TF_OK)
        note(status, fg_tf_finish_while(graph->handle, loop->name, firsts.items, loop->cond_graph->handle, tested.items,
                                        *condition.items, loop->body_graph->handle, given.items, nexts.items, count,
                                        exits));
    for (int i = 0; i < count && status->code == TF_OK; i++) outputs[i] = (TF_Output){operation_at(graph, exits[i]), 0};
    free(exits);
    release_names(firsts), release_names(tested), release_names(condition), release_names(given), release_names(nexts);
    TF_AbortWhile(loop);
}

void TF_AddGradientsWithPrefix(TF_Graph *graph, const char *prefix, TF_Output *y, int y_count, TF_Output *x,
                               int x_count, TF_Output *dx, TF_Status *status, TF_Output *dy) {
    int64_t position;
    begin(status);
    Names ys = names_in(graph, y, y_count, status), weights = names_in(graph, dx, dx ? y_count : 0, status),
          xs = names_in(graph, x, x_count, status);
    if (status->code == TF_OK && x_count > 0)
        note(status, fg_tf_add_gradients(graph->handle, prefix, ys.items, ys.count, weights.items, weights.count,
                                         xs.items, xs.count, &position));
    for (int i = 0; i < x_count && status->code == TF_OK; i++) dy[i] = (TF_Output){operation_at(graph, position), i};
    release_names(ys), release_names(weights), release_names(xs);
}

void TF_AddGradients(TF_Graph *graph, TF_Output *y, int y_count, TF_Output *x, int x_count, TF_Output *dx,
                     TF_Status *status, TF_Output *dy) {
    TF_AddGradientsWithPrefix(graph, NULL, y, y_count, x, x_count, dx, status, dy);
}
