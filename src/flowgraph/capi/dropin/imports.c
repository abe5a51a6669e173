/* Adding the nodes of a GraphDef to a graph. */
#include "dropin.h"

struct TF_ImportGraphDefOptions {
    fg_tf_options handle;
    int output_count, operation_count;
    TF_Status first_failure;
};

struct TF_ImportGraphDefResults {
    int output_count, operation_count;
    TF_Output *outputs;
    TF_Operation **operations;
};

TF_ImportGraphDefOptions *TF_NewImportGraphDefOptions(void) {
    TF_ImportGraphDefOptions *options = allocate(1, sizeof *options);
    note(&options->first_failure, fg_tf_options_new(&options->handle));
    return options;
}

void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions *options) {
    if (!options) return;
    fg_release(options->handle);
    free(options->first_failure.message);
    free(options);
}

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions *options, const char *prefix) {
    note(&options->first_failure, fg_tf_set_prefix(options->handle, prefix));
}

void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions *options, const char *device) {
    note(&options->first_failure, fg_tf_set_default_device(options->handle, device));
}

void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions *options, unsigned char uniquify) {
    note(&options->first_failure, fg_tf_uniquify_names(options->handle, uniquify));
}

void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions *options, unsigned char uniquify) {
    note(&options->first_failure, fg_tf_uniquify_prefix(options->handle, uniquify));
}

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions *options, const char *name, int index,
                                             TF_Output replacement) {
    TF_Status *status = &options->first_failure;
    char *old = spell(name, index),
         *new = name_in(replacement.oper ? replacement.oper->graph : NULL, replacement, status);
    if (new) note(status, fg_tf_map_input(options->handle, old, new));
    free(old);
    free(new);
}

void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions *options, const char *name,
                                                    TF_Operation *replacement) {
    TF_ImportGraphDefOptionsAddInputMapping(options, name, CONTROL, (TF_Output){replacement, CONTROL});
}

void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions *options, TF_Operation *control) {
    note(&options->first_failure, fg_tf_add_control(options->handle, control ? control->name : NULL));
}

void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions *options, const char *name, int index) {
    char *tensor = spell(name, index);
    note(&options->first_failure, fg_tf_return_output(options->handle, tensor));
    options->output_count++;
    free(tensor);
}

void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions *options, const char *name) {
    note(&options->first_failure, fg_tf_return_operation(options->handle, name));
    options->operation_count++;
}

int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions *options) { return options->output_count; }

int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions *options) {
    return options->operation_count;
}

TF_ImportGraphDefResults *TF_GraphImportGraphDefWithResults(TF_Graph *graph, const TF_Buffer *graph_def,
                                                            const TF_ImportGraphDefOptions *options,
                                                            TF_Status *status) {
    int outputs = options->output_count, operations = options->operation_count, count = outputs + operations;
    int64_t *positions = allocate(count, sizeof *positions), *ports = allocate(count, sizeof *ports);
    TF_ImportGraphDefResults *results = NULL;
    if (inherit(status, &options->first_failure) &&
        note(status, fg_tf_import(graph->handle, options->handle, graph_def->data, graph_def->length, count, positions,
                                  ports))) {
        results = allocate(1, sizeof *results);
        *results = (TF_ImportGraphDefResults){outputs, operations, allocate(outputs, sizeof(TF_Output)),
                                              allocate(operations, sizeof(TF_Operation *))};
        for (int i = 0; i < outputs; i++)
            results->outputs[i] = (TF_Output){operation_at(graph, positions[i]), ports[i]};
        for (int i = 0; i < operations; i++) results->operations[i] = operation_at(graph, positions[outputs + i]);
    }
    free(positions);
    free(ports);
    return results;
}

void TF_GraphImportGraphDef(TF_Graph *graph, const TF_Buffer *graph_def, const TF_ImportGraphDefOptions *options,
                            TF_Status *status) {
    TF_DeleteImportGraphDefResults(TF_GraphImportGraphDefWithResults(graph, graph_def, options, status));
}

void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph *graph, const TF_Buffer *graph_def,
                                             const TF_ImportGraphDefOptions *options, TF_Output *outputs, int count,
                                             TF_Status *status) {
    if (count != options->output_count) {
        TF_SetStatus(status, TF_INVALID_ARGUMENT, "The count differs from TF_ImportGraphDefOptionsNumReturnOutputs.");
        return;
    }
    TF_ImportGraphDefResults *results = TF_GraphImportGraphDefWithResults(graph, graph_def, options, status);
    for (int i = 0; results && i < count; i++) outputs[i] = results->outputs[i];
    TF_DeleteImportGraphDefResults(results);
}

void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults *results, int *count, TF_Output **outputs) {
    *count = results->output_count;
    *outputs = results->outputs;
}

void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults *results, int *count,
                                              TF_Operation ***operations) {
    *count = results->operation_count;
    *operations = results->operations;
}

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults *results) {
    if (!results) return;
    free(results->outputs);
    free(results->operations);
    free(results);
}
