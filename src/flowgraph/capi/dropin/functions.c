/* Functions. */
#include "dropin.h"

struct TF_Function {
    fg_tf_function handle;
};

static TF_Function *function_for(fg_tf_function handle) {
    TF_Function *function = handle ? allocate(1, sizeof *function) : NULL;
    if (function) function->handle = handle;
    return function;
}

void TF_DeleteFunction(TF_Function *function) {
    if (function) fg_release(function->handle);
    free(function);
}

static Names operations_in(const TF_Graph *graph, const TF_Operation *const *operations, int count, TF_Status *status) {
    TF_Output *outputs = allocate(count > 0 ? count : 0, sizeof *outputs);
    for (int i = 0; i < count; i++) outputs[i] = (TF_Output){(TF_Operation *)operations[i], CONTROL};
    Names names = names_in(graph, outputs, count, status);
    free(outputs);
    return names;
}

TF_Function *TF_GraphToFunctionWithControlOutputs(
    const TF_Graph *graph, const char *name, unsigned char with_hash, int operation_count,
    const TF_Operation *const *operations, int input_count, const TF_Output *inputs, int output_count,
    const TF_Output *outputs, const char *const *output_names, int control_count, const TF_Operation *const *controls,
    const char *const *control_names, const TF_FunctionOptions *options, const char *description, TF_Status *status) {
    (void)options, (void)description;
    fg_tf_function handle = 0;
    bool is_whole = operation_count == -1;
    begin(status);
    Names body = operations_in(graph, operations, is_whole ? 0 : operation_count, status),
          arguments = names_in(graph, inputs, input_count, status),
          results = names_in(graph, outputs, output_count, status),
          effects = operations_in(graph, controls, control_count, status);
    if (status->code == TF_OK)
        note(status, fg_tf_function_of_graph(graph->handle, name, with_hash, is_whole, body.items, body.count,
                                             arguments.items, arguments.count, results.items, results.count,
                                             output_names, output_names ? output_count : 0, effects.items,
                                             effects.count, control_names, control_names ? control_count : 0, &handle));
    release_names(body), release_names(arguments), release_names(results), release_names(effects);
    return function_for(handle);
}

TF_Function *TF_GraphToFunction(const TF_Graph *graph, const char *name, unsigned char with_hash, int operation_count,
                                const TF_Operation *const *operations, int input_count, const TF_Output *inputs,
                                int output_count, const TF_Output *outputs, const char *const *output_names,
                                const TF_FunctionOptions *options, const char *description, TF_Status *status) {
    return TF_GraphToFunctionWithControlOutputs(graph, name, with_hash, operation_count, operations, input_count, inputs,
                                                output_count, outputs, output_names, 0, NULL, NULL, options,
                                                description, status);
}

TF_Function *TF_FunctionImportFunctionDef(const void *message, size_t length, TF_Status *status) {
    fg_tf_function handle;
    begin(status);
    note(status, fg_tf_function_of_message(message, length, &handle));
    return function_for(handle);
}

void TF_FunctionToFunctionDef(TF_Function *function, TF_Buffer *function_def, TF_Status *status) {
    fg_value bytes;
    begin(status);
    if (note(status, fg_tf_function_message(function->handle, &bytes))) fill_buffer(function_def, bytes, status);
}

const char *TF_FunctionName(TF_Function *function) {
    const char *name;
    return fg_tf_function_name(function->handle, &name) ? "" : name;
}

void TF_FunctionSetAttrValueProto(TF_Function *function, const char *attr, const void *message, size_t length,
                                  TF_Status *status) {
    begin(status);
    note(status, fg_tf_function_set_attr(function->handle, attr, message, length));
}

void TF_FunctionGetAttrValueProto(TF_Function *function, const char *attr, TF_Buffer *value, TF_Status *status) {
    fg_value bytes;
    begin(status);
    if (note(status, fg_tf_function_attr(function->handle, attr, &bytes))) fill_buffer(value, bytes, status);
}

void TF_GraphCopyFunction(TF_Graph *graph, const TF_Function *function, const TF_Function *gradient, TF_Status *status) {
    begin(status);
    if (gradient)
        refuse(status, TF_UNIMPLEMENTED, "A function cannot have a gradient of its own. Pass NULL for it.");
    else
        note(status, fg_tf_add_function(graph->handle, function ? function->handle : 0));
}

int TF_GraphNumFunctions(TF_Graph *graph) {
    int64_t count;
    fg_tf_function_count(graph->handle, &count);
    return count;
}

int TF_GraphGetFunctions(TF_Graph *graph, TF_Function **functions, int most, TF_Status *status) {
    int count = 0, all = TF_GraphNumFunctions(graph);
    begin(status);
    for (fg_tf_function handle; count < all && count < most; count++) {
        if (!note(status, fg_tf_function_at(graph->handle, count, &handle))) break;
        functions[count] = function_for(handle);
    }
    return count;
}
