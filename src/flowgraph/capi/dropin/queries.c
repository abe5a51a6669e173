/* Questions about an operation: its attrs, its lists of inputs and outputs, and its neighbours. */
#include "dropin.h"

#define ABOUT(operation) (operation)->graph->handle, (operation)->name

/* The index of the item of an attr that is no list. */
enum { ONLY = -1 };

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* NULL unless all is well. `field` is a field of AttrValue. */
static TF_Tensor *item(TF_Operation *operation, const char *attr, const char *field, int index, TF_Status *status) {
    fg_value value;
    if (!note(status, fg_tf_attr_item(ABOUT(operation), attr, field, index, false, &value))) return NULL;
    return taken(value, status);
}

/* Copies as much of an item as there is room for, and gives its whole size in bytes, or -1 for a scalar. */
static int64_t copy_item(TF_Operation *operation, const char *attr, const char *field, int index, void *target,
                         int64_t room, TF_Status *status) {
    TF_Tensor *tensor = item(operation, attr, field, index, status);
    if (!tensor) return 0;
    int64_t size = TF_TensorByteSize(tensor), result = TF_NumDims(tensor) ? size : -1;
    bool is_unknown_shape = result < 0 && !strcmp(field, "shape");
    if (least(size, room) > 0 && !is_unknown_shape) memcpy(target, TF_TensorData(tensor), least(size, room));
    TF_DeleteTensor(tensor);
    return result;
}

/* Begins a call, and gives the number of items to copy. */
static int length_of(TF_Operation *operation, const char *attr, const char *field, int most, TF_Status *status) {
    int64_t length;
    begin(status);
    note(status, fg_tf_attr_length(ABOUT(operation), attr, field, &length));
    return least(length, most);
}

#define NUMERIC_ATTR(Kind, Type, field)                                                                         \
    void TF_OperationGetAttr##Kind(TF_Operation *operation, const char *attr, Type *value, TF_Status *status) { \
        begin(status);                                                                                          \
        copy_item(operation, attr, field, ONLY, value, sizeof *value, status);                                  \
    }                                                                                                           \
    void TF_OperationGetAttr##Kind##List(TF_Operation *operation, const char *attr, Type *values, int most,     \
                                         TF_Status *status) {                                                   \
        for (int i = 0, count = length_of(operation, attr, field, most, status); i < count; i++)                \
            copy_item(operation, attr, field, i, values + i, sizeof *values, status);                           \
    }

NUMERIC_ATTR(Bool, unsigned char, "b")
NUMERIC_ATTR(Float, float, "f")
NUMERIC_ATTR(Int, int64_t, "i")
NUMERIC_ATTR(Type, TF_DataType, "type")

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation *operation, const char *attr, TF_Status *status) {
    int64_t length, type, total;
    begin(status);
    note(status, fg_tf_attr_metadata(ABOUT(operation), attr, &length, &type, &total));
    return (TF_AttrMetadata){length >= 0, length, type, total};
}

void TF_OperationGetAttrString(TF_Operation *operation, const char *attr, void *value, size_t most, TF_Status *status) {
    begin(status);
    copy_item(operation, attr, "s", ONLY, value, most, status);
}

static const char TOO_SMALL[] = "The storage is too small for the attr. Ask TF_OperationGetAttrMetadata for its size.";

void TF_OperationGetAttrStringList(TF_Operation *operation, const char *attr, void **values, size_t *lengths, int most,
                                   void *storage, size_t room, TF_Status *status) {
    size_t used = 0;
    for (int i = 0, count = length_of(operation, attr, "s", most, status); i < count && used <= room; i++) {
        values[i] = (char *)storage + used;
        used += lengths[i] = copy_item(operation, attr, "s", i, values[i], room - used, status);
    }
    if (used > room) refuse(status, TF_INVALID_ARGUMENT, TOO_SMALL);
}

/* Gives the rank. */
static int copy_shape(TF_Operation *operation, const char *attr, int index, int64_t *dims, int room, TF_Status *status) {
    int64_t size = copy_item(operation, attr, "shape", index, dims, room * (int64_t)sizeof *dims, status);
    return size < 0 ? -1 : size / (int64_t)sizeof *dims;
}

void TF_OperationGetAttrShape(TF_Operation *operation, const char *attr, int64_t *dims, int rank, TF_Status *status) {
    begin(status);
    copy_shape(operation, attr, ONLY, dims, rank, status);
}

void TF_OperationGetAttrShapeList(TF_Operation *operation, const char *attr, int64_t **dims, int *ranks, int most,
                                  int64_t *storage, int room, TF_Status *status) {
    int used = 0;
    for (int i = 0, count = length_of(operation, attr, "shape", most, status); i < count && used <= room; i++) {
        ranks[i] = copy_shape(operation, attr, i, dims[i] = storage + used, room - used, status);
        if (ranks[i] > 0) used += ranks[i];
    }
    if (used > room) refuse(status, TF_INVALID_ARGUMENT, TOO_SMALL);
}

static void fill_with_shape(TF_Operation *operation, const char *attr, int index, TF_Buffer *buffer, TF_Status *status) {
    fg_value bytes;
    if (note(status, fg_tf_attr_item(ABOUT(operation), attr, "shape", index, true, &bytes)))
        fill_buffer(buffer, bytes, status);
}

void TF_OperationGetAttrTensorShapeProto(TF_Operation *operation, const char *attr, TF_Buffer *value,
                                         TF_Status *status) {
    begin(status);
    fill_with_shape(operation, attr, ONLY, value, status);
}

void TF_OperationGetAttrTensorShapeProtoList(TF_Operation *operation, const char *attr, TF_Buffer **values, int most,
                                             TF_Status *status) {
    for (int i = 0, count = length_of(operation, attr, "shape", most, status); i < count; i++)
        fill_with_shape(operation, attr, i, values[i] = TF_NewBuffer(), status);
}

void TF_OperationGetAttrTensor(TF_Operation *operation, const char *attr, TF_Tensor **value, TF_Status *status) {
    begin(status);
    *value = item(operation, attr, "tensor", ONLY, status);
}

void TF_OperationGetAttrTensorList(TF_Operation *operation, const char *attr, TF_Tensor **values, int most,
                                   TF_Status *status) {
    for (int i = 0, count = length_of(operation, attr, "tensor", most, status); i < count; i++)
        values[i] = status->code == TF_OK ? item(operation, attr, "tensor", i, status) : NULL;
}

void TF_OperationGetAttrValueProto(TF_Operation *operation, const char *attr, TF_Buffer *value, TF_Status *status) {
    fg_value bytes;
    begin(status);
    if (note(status, fg_tf_attr_message(ABOUT(operation), attr, &bytes))) fill_buffer(value, bytes, status);
}

int TF_OperationGetNumAttrs(TF_Operation *operation) {
    int64_t count;
    fg_tf_attr_count(ABOUT(operation), &count);
    return count;
}

int TF_OperationGetAttrNameLength(TF_Operation *operation, int index) {
    const char *name;
    return fg_tf_attr_name(ABOUT(operation), index, &name) ? -1 : (int)strlen(name);
}

void TF_OperationGetAttrName(TF_Operation *operation, int index, char *output, TF_Status *status) {
    const char *name;
    begin(status);
    /* The caller has left no room for a terminator. */
    if (note(status, fg_tf_attr_name(ABOUT(operation), index, &name))) memcpy(output, name, strlen(name));
}

void TF_OperationToNodeDef(TF_Operation *operation, TF_Buffer *node_def, TF_Status *status) {
    fg_value bytes;
    begin(status);
    if (note(status, fg_tf_node_message(ABOUT(operation), &bytes))) fill_buffer(node_def, bytes, status);
}

const char *TF_OperationDevice(TF_Operation *operation) {
    const char *device;
    return fg_tf_device(ABOUT(operation), &device) ? "" : device;
}

static int list_length(TF_Operation *operation, const char *name, bool of_outputs, TF_Status *status) {
    int64_t length;
    begin(status);
    return note(status, fg_tf_list_length(ABOUT(operation), name, of_outputs, &length)) ? length : -1;
}

int TF_OperationInputListLength(TF_Operation *operation, const char *name, TF_Status *status) {
    return list_length(operation, name, false, status);
}

int TF_OperationOutputListLength(TF_Operation *operation, const char *name, TF_Status *status) {
    return list_length(operation, name, true, status);
}

void TF_OperationAllInputs(TF_Operation *operation, TF_Output *inputs, int most) {
    for (int i = 0; i < least(operation->input_count, most); i++)
        inputs[i] = TF_OperationInput((TF_Input){operation, i});
}

/* Writes the first so many to `inputs` or, if that is NULL, to `operations`. Gives the number of all. */
static int neighbours(int32_t ask(fg_tf_graph, const char *, fg_value *), TF_Output output, TF_Input *inputs,
                      TF_Operation **operations, int most) {
    TF_Graph *graph = output.oper->graph;
    TF_Status status = {TF_OK, NULL};
    fg_value value;
    char *name = spell(output.oper->name, output.index);
    TF_Tensor *pairs = ask(graph->handle, name, &value) ? NULL : taken(value, &status);
    int count = pairs ? TF_Dim(pairs, 0) : 0;
    for (int i = 0; i < least(count, most); i++) {
        const int64_t *pair = (int64_t *)TF_TensorData(pairs) + 2 * i;
        if (inputs)
            inputs[i] = (TF_Input){operation_at(graph, pair[0]), pair[1]};
        else
            operations[i] = operation_at(graph, pair[0]);
    }
    TF_DeleteTensor(pairs);
    free(status.message);
    free(name);
    return count;
}

int TF_OperationOutputConsumers(TF_Output output, TF_Input *consumers, int most) {
    return neighbours(fg_tf_readers, output, consumers, NULL, most);
}

int TF_OperationGetControlInputs(TF_Operation *operation, TF_Operation **controls, int most) {
    return neighbours(fg_tf_controls, (TF_Output){operation, CONTROL}, NULL, controls, most);
}

int TF_OperationGetControlOutputs(TF_Operation *operation, TF_Operation **waiting, int most) {
    return neighbours(fg_tf_readers, (TF_Output){operation, CONTROL}, NULL, waiting, most);
}

int TF_OperationOutputNumConsumers(TF_Output output) { return TF_OperationOutputConsumers(output, NULL, 0); }
int TF_OperationNumControlInputs(TF_Operation *operation) { return TF_OperationGetControlInputs(operation, NULL, 0); }
int TF_OperationNumControlOutputs(TF_Operation *operation) { return TF_OperationGetControlOutputs(operation, NULL, 0); }
