/* Describing an operation, and adding it to its graph. */
#include "dropin.h"

struct TF_OperationDescription {
    TF_Graph *graph;
    fg_tf_description handle;
    TF_Status first_failure;
};

TF_OperationDescription *TF_NewOperation(TF_Graph *graph, const char *op, const char *name) {
    TF_OperationDescription *description = allocate(1, sizeof *description);
    description->graph = graph;
    note(&description->first_failure, fg_tf_describe(op, name, &description->handle));
    return description;
}

/* It is only recorded, since everything runs on the CPU. */
void TF_SetDevice(TF_OperationDescription *description, const char *device) {
    note(&description->first_failure, fg_tf_set_device(description->handle, device));
}

void TF_AddInput(TF_OperationDescription *description, TF_Output input) {
    char *name = name_in(description->graph, input, &description->first_failure);
    if (name) note(&description->first_failure, fg_tf_add_input(description->handle, name));
    free(name);
}

void TF_AddInputList(TF_OperationDescription *description, const TF_Output *inputs, int count) {
    for (int i = 0; i < count; i++) TF_AddInput(description, inputs[i]);
}

void TF_AddControlInput(TF_OperationDescription *description, TF_Operation *control) {
    TF_AddInput(description, (TF_Output){control, CONTROL});
}

/* `field` is a field of AttrValue or, for what is added to a list, of its `list`. */
static void set(TF_OperationDescription *description, const char *name, const char *field, bool in_list,
                const void *data, int64_t length) {
    note(&description->first_failure, fg_tf_set_attr(description->handle, name, field, in_list, data, length));
}

static void start_list(TF_OperationDescription *description, const char *name) {
    set(description, name, "list", false, NULL, 0);
}

#define NUMERIC_ATTR(Kind, Type, field)                                                                              \
    void TF_SetAttr##Kind(TF_OperationDescription *description, const char *name, Type value) {                      \
        set(description, name, field, false, &value, sizeof value);                                                  \
    }                                                                                                                \
    void TF_SetAttr##Kind##List(TF_OperationDescription *description, const char *name, const Type *values, int n) { \
        start_list(description, name);                                                                               \
        set(description, name, field, true, values, n * sizeof *values);                                             \
    }

NUMERIC_ATTR(Bool, unsigned char, "b")
NUMERIC_ATTR(Float, float, "f")
NUMERIC_ATTR(Int, int64_t, "i")
NUMERIC_ATTR(Type, TF_DataType, "type")

void TF_SetAttrString(TF_OperationDescription *description, const char *name, const void *value, size_t length) {
    set(description, name, "s", false, value, length);
}

void TF_SetAttrStringList(TF_OperationDescription *description, const char *name, const void *const *values,
                          const size_t *lengths, int count) {
    start_list(description, name);
    for (int i = 0; i < count; i++) set(description, name, "s", true, values[i], lengths[i]);
}

static void set_shape(TF_OperationDescription *description, const char *name, bool in_list, const int64_t *dims,
                      int rank) {
    set(description, name, rank < 0 ? "unknown_rank" : "shape", in_list, dims, rank < 0 ? 0 : rank * sizeof *dims);
}

void TF_SetAttrShape(TF_OperationDescription *description, const char *name, const int64_t *dims, int rank) {
    set_shape(description, name, false, dims, rank);
}

void TF_SetAttrShapeList(TF_OperationDescription *description, const char *name, const int64_t *const *dims,
                         const int *ranks, int count) {
    start_list(description, name);
    for (int i = 0; i < count; i++) set_shape(description, name, true, dims[i], ranks[i]);
}

void TF_SetAttrFuncName(TF_OperationDescription *description, const char *name, const char *value, size_t length) {
    set(description, name, "func", false, value, length);
}

void TF_SetAttrPlaceholder(TF_OperationDescription *description, const char *name, const char *placeholder) {
    set(description, name, "placeholder", false, placeholder, strlen(placeholder));
}

void TF_ColocateWith(TF_OperationDescription *description, TF_Operation *other) {
    char *place = allocate(strlen(other->name) + sizeof "loc:@", 1);
    set(description, "_class", "s", true, place, sprintf(place, "loc:@%s", other->name));
    free(place);
}

void TF_SetAttrValueProto(TF_OperationDescription *description, const char *name, const void *message, size_t length,
                          TF_Status *status) {
    begin(status);
    note(status, fg_tf_set_attr(description->handle, name, "message", false, message, length));
}

void TF_SetAttrTensorShapeProto(TF_OperationDescription *description, const char *name, const void *message,
                                size_t length, TF_Status *status) {
    begin(status);
    note(status, fg_tf_set_attr(description->handle, name, "shape_message", false, message, length));
}

void TF_SetAttrTensorShapeProtoList(TF_OperationDescription *description, const char *name, const void *const *messages,
                                    const size_t *lengths, int count, TF_Status *status) {
    begin(status);
    start_list(description, name);
    for (int i = 0; i < count; i++)
        note(status, fg_tf_set_attr(description->handle, name, "shape_message", true, messages[i], lengths[i]));
}

static void set_tensor(TF_OperationDescription *description, const char *name, bool in_list, TF_Tensor *tensor,
                       TF_Status *status) {
    fg_value value = 0;
    if (inherit(status, &description->first_failure) && to_passing_value(tensor, &value, status))
        note(status, fg_tf_set_tensor(description->handle, name, in_list, value));
    inherit(&description->first_failure, status);
    fg_release(value);
}

void TF_SetAttrTensor(TF_OperationDescription *description, const char *name, TF_Tensor *tensor, TF_Status *status) {
    set_tensor(description, name, false, tensor, status);
}

void TF_SetAttrTensorList(TF_OperationDescription *description, const char *name, TF_Tensor *const *tensors, int count,
                          TF_Status *status) {
    begin(status);
    start_list(description, name);
    for (int i = 0; i < count; i++) set_tensor(description, name, true, tensors[i], status);
}

TF_Operation *TF_FinishOperation(TF_OperationDescription *description, TF_Status *status) {
    TF_Graph *graph = description->graph;
    int64_t position;
    bool added = inherit(status, &description->first_failure) &&
                 note(status, fg_tf_finish(graph->handle, description->handle, &position));
    fg_release(description->handle);
    free(description->first_failure.message);
    free(description);
    return added ? operation_at(graph, position) : NULL;
}
