/* The part of TensorFlow's C API that flowgraph's drop-in provides, with the same ABI.
   A program may include either this file or TensorFlow's own. */
#ifndef FLOWGRAPH_TENSORFLOW_C_API_H
#define FLOWGRAPH_TENSORFLOW_C_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum TF_Code {
    TF_OK, TF_CANCELLED, TF_UNKNOWN, TF_INVALID_ARGUMENT, TF_DEADLINE_EXCEEDED, TF_NOT_FOUND, TF_ALREADY_EXISTS,
    TF_PERMISSION_DENIED, TF_RESOURCE_EXHAUSTED, TF_FAILED_PRECONDITION, TF_ABORTED, TF_OUT_OF_RANGE, TF_UNIMPLEMENTED,
    TF_INTERNAL, TF_UNAVAILABLE, TF_DATA_LOSS, TF_UNAUTHENTICATED
} TF_Code;

typedef enum TF_DataType {
    TF_FLOAT = 1, TF_DOUBLE, TF_INT32, TF_UINT8, TF_INT16, TF_INT8, TF_STRING, TF_COMPLEX64, TF_INT64, TF_BOOL,
    TF_QINT8, TF_QUINT8, TF_QINT32, TF_BFLOAT16, TF_QINT16, TF_QUINT16, TF_UINT16, TF_COMPLEX128, TF_HALF, TF_RESOURCE,
    TF_VARIANT, TF_UINT32, TF_UINT64, TF_COMPLEX = TF_COMPLEX64
} TF_DataType;

typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
typedef struct TF_Graph TF_Graph;
typedef struct TF_OperationDescription TF_OperationDescription;
typedef struct TF_Operation TF_Operation;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;
typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Session TF_Session;
typedef struct TF_DeviceList TF_DeviceList;
typedef struct TF_Function TF_Function;
typedef struct TF_FunctionOptions TF_FunctionOptions;

typedef struct TF_Input { TF_Operation *oper; int index; } TF_Input;
typedef struct TF_Output { TF_Operation *oper; int index; } TF_Output;
typedef struct TF_TString { size_t words[3]; } TF_TString;
typedef struct TF_Buffer {
    const void *data;
    size_t length;
    void (*data_deallocator)(void *data, size_t length);
} TF_Buffer;

const char *TF_Version(void);

/* Statuses */
TF_Status *TF_NewStatus(void);
void TF_DeleteStatus(TF_Status *status);
void TF_SetStatus(TF_Status *status, TF_Code code, const char *message);
TF_Code TF_GetCode(const TF_Status *status);
const char *TF_Message(const TF_Status *status);

/* Buffers */
TF_Buffer *TF_NewBuffer(void);
TF_Buffer *TF_NewBufferFromString(const void *data, size_t length);
TF_Buffer TF_GetBuffer(TF_Buffer *buffer);
void TF_DeleteBuffer(TF_Buffer *buffer);

/* Tensors */
size_t TF_DataTypeSize(TF_DataType type);
TF_Tensor *TF_NewTensor(TF_DataType type, const int64_t *dims, int rank, void *data, size_t length,
                        void (*deallocator)(void *data, size_t length, void *argument), void *argument);
TF_Tensor *TF_AllocateTensor(TF_DataType type, const int64_t *dims, int rank, size_t length);
void TF_DeleteTensor(TF_Tensor *tensor);
TF_DataType TF_TensorType(const TF_Tensor *tensor);
int TF_NumDims(const TF_Tensor *tensor);
int64_t TF_Dim(const TF_Tensor *tensor, int axis);
int64_t TF_TensorElementCount(const TF_Tensor *tensor);
size_t TF_TensorByteSize(const TF_Tensor *tensor);
void *TF_TensorData(const TF_Tensor *tensor);

/* The elements of a TF_STRING tensor */
void TF_StringInit(TF_TString *string);
void TF_StringCopy(TF_TString *string, const char *source, size_t length);
void TF_StringAssignView(TF_TString *string, const char *source, size_t length);
const char *TF_StringGetDataPointer(const TF_TString *string);
size_t TF_StringGetSize(const TF_TString *string);
void TF_StringDealloc(TF_TString *string);

/* Graphs */
TF_Graph *TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph *graph);
TF_Operation *TF_GraphOperationByName(TF_Graph *graph, const char *name);
TF_Operation *TF_GraphNextOperation(TF_Graph *graph, size_t *position);
int TF_GraphGetTensorNumDims(TF_Graph *graph, TF_Output output, TF_Status *status);
void TF_GraphGetTensorShape(TF_Graph *graph, TF_Output output, int64_t *dims, int rank, TF_Status *status);
void TF_GraphSetTensorShape(TF_Graph *graph, TF_Output output, const int64_t *dims, int rank, TF_Status *status);
void TF_GraphToGraphDef(TF_Graph *graph, TF_Buffer *graph_def, TF_Status *status);
void TF_UpdateEdge(TF_Graph *graph, TF_Output source, TF_Input target, TF_Status *status);

/* Operations */
const char *TF_OperationName(TF_Operation *operation);
const char *TF_OperationOpType(TF_Operation *operation);
int TF_OperationNumInputs(TF_Operation *operation);
int TF_OperationNumOutputs(TF_Operation *operation);
TF_Output TF_OperationInput(TF_Input input);
TF_DataType TF_OperationInputType(TF_Input input);
TF_DataType TF_OperationOutputType(TF_Output output);
const char *TF_OperationDevice(TF_Operation *operation);
int TF_OperationInputListLength(TF_Operation *operation, const char *name, TF_Status *status);
int TF_OperationOutputListLength(TF_Operation *operation, const char *name, TF_Status *status);
void TF_OperationAllInputs(TF_Operation *operation, TF_Output *inputs, int most);
int TF_OperationOutputNumConsumers(TF_Output output);
int TF_OperationOutputConsumers(TF_Output output, TF_Input *consumers, int most);
int TF_OperationNumControlInputs(TF_Operation *operation);
int TF_OperationGetControlInputs(TF_Operation *operation, TF_Operation **controls, int most);
int TF_OperationNumControlOutputs(TF_Operation *operation);
int TF_OperationGetControlOutputs(TF_Operation *operation, TF_Operation **waiting, int most);
void TF_OperationToNodeDef(TF_Operation *operation, TF_Buffer *node_def, TF_Status *status);

/* The attrs of an operation, with the defaults of those that were not set */
typedef enum TF_AttrType {
    TF_ATTR_STRING, TF_ATTR_INT, TF_ATTR_FLOAT, TF_ATTR_BOOL, TF_ATTR_TYPE, TF_ATTR_SHAPE, TF_ATTR_TENSOR,
    TF_ATTR_PLACEHOLDER, TF_ATTR_FUNC
} TF_AttrType;

typedef struct TF_AttrMetadata {
    unsigned char is_list;
    int64_t list_size;
    TF_AttrType type;
    /* The bytes of all strings, or the axes of all shapes. */
    int64_t total_size;
} TF_AttrMetadata;

int TF_OperationGetNumAttrs(TF_Operation *operation);
int TF_OperationGetAttrNameLength(TF_Operation *operation, int index);
void TF_OperationGetAttrName(TF_Operation *operation, int index, char *output, TF_Status *status);
TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation *operation, const char *attr, TF_Status *status);
void TF_OperationGetAttrBool(TF_Operation *operation, const char *attr, unsigned char *value, TF_Status *status);
void TF_OperationGetAttrBoolList(TF_Operation *operation, const char *attr, unsigned char *values, int most,
                                 TF_Status *status);
void TF_OperationGetAttrFloat(TF_Operation *operation, const char *attr, float *value, TF_Status *status);
void TF_OperationGetAttrFloatList(TF_Operation *operation, const char *attr, float *values, int most,
                                  TF_Status *status);
void TF_OperationGetAttrInt(TF_Operation *operation, const char *attr, int64_t *value, TF_Status *status);
void TF_OperationGetAttrIntList(TF_Operation *operation, const char *attr, int64_t *values, int most,
                                TF_Status *status);
void TF_OperationGetAttrType(TF_Operation *operation, const char *attr, TF_DataType *value, TF_Status *status);
void TF_OperationGetAttrTypeList(TF_Operation *operation, const char *attr, TF_DataType *values, int most,
                                 TF_Status *status);
void TF_OperationGetAttrTensor(TF_Operation *operation, const char *attr, TF_Tensor **value, TF_Status *status);
void TF_OperationGetAttrTensorList(TF_Operation *operation, const char *attr, TF_Tensor **values, int most,
                                   TF_Status *status);
void TF_OperationGetAttrString(TF_Operation *operation, const char *attr, void *value, size_t most, TF_Status *status);
void TF_OperationGetAttrStringList(TF_Operation *operation, const char *attr, void **values, size_t *lengths, int most,
                                   void *storage, size_t room, TF_Status *status);
void TF_OperationGetAttrShape(TF_Operation *operation, const char *attr, int64_t *dims, int rank, TF_Status *status);
void TF_OperationGetAttrShapeList(TF_Operation *operation, const char *attr, int64_t **dims, int *ranks, int most,
                                  int64_t *storage, int room, TF_Status *status);
void TF_OperationGetAttrTensorShapeProto(TF_Operation *operation, const char *attr, TF_Buffer *value,
                                         TF_Status *status);
void TF_OperationGetAttrTensorShapeProtoList(TF_Operation *operation, const char *attr, TF_Buffer **values, int most,
                                             TF_Status *status);
void TF_OperationGetAttrValueProto(TF_Operation *operation, const char *attr, TF_Buffer *value, TF_Status *status);

/* Describing an operation. TF_FinishOperation reports the first mistake. */
TF_OperationDescription *TF_NewOperation(TF_Graph *graph, const char *op, const char *name);
void TF_SetDevice(TF_OperationDescription *description, const char *device);
void TF_AddInput(TF_OperationDescription *description, TF_Output input);
void TF_AddInputList(TF_OperationDescription *description, const TF_Output *inputs, int count);
void TF_AddControlInput(TF_OperationDescription *description, TF_Operation *control);
void TF_SetAttrBool(TF_OperationDescription *description, const char *name, unsigned char value);
void TF_SetAttrBoolList(TF_OperationDescription *description, const char *name, const unsigned char *values, int count);
void TF_SetAttrFloat(TF_OperationDescription *description, const char *name, float value);
void TF_SetAttrFloatList(TF_OperationDescription *description, const char *name, const float *values, int count);
void TF_SetAttrInt(TF_OperationDescription *description, const char *name, int64_t value);
void TF_SetAttrIntList(TF_OperationDescription *description, const char *name, const int64_t *values, int count);
void TF_SetAttrType(TF_OperationDescription *description, const char *name, TF_DataType value);
void TF_SetAttrTypeList(TF_OperationDescription *description, const char *name, const TF_DataType *values, int count);
void TF_SetAttrString(TF_OperationDescription *description, const char *name, const void *value, size_t length);
void TF_SetAttrStringList(TF_OperationDescription *description, const char *name, const void *const *values,
                          const size_t *lengths, int count);
void TF_SetAttrShape(TF_OperationDescription *description, const char *name, const int64_t *dims, int rank);
void TF_SetAttrShapeList(TF_OperationDescription *description, const char *name, const int64_t *const *dims,
                         const int *ranks, int count);
void TF_SetAttrFuncName(TF_OperationDescription *description, const char *name, const char *value, size_t length);
void TF_SetAttrTensor(TF_OperationDescription *description, const char *name, TF_Tensor *value, TF_Status *status);
void TF_SetAttrTensorList(TF_OperationDescription *description, const char *name, TF_Tensor *const *values, int count,
                          TF_Status *status);
void TF_SetAttrPlaceholder(TF_OperationDescription *description, const char *name, const char *placeholder);
void TF_SetAttrValueProto(TF_OperationDescription *description, const char *name, const void *message, size_t length,
                          TF_Status *status);
void TF_SetAttrTensorShapeProto(TF_OperationDescription *description, const char *name, const void *message,
                                size_t length, TF_Status *status);
void TF_SetAttrTensorShapeProtoList(TF_OperationDescription *description, const char *name, const void *const *messages,
                                    const size_t *lengths, int count, TF_Status *status);
void TF_ColocateWith(TF_OperationDescription *description, TF_Operation *other);
TF_Operation *TF_FinishOperation(TF_OperationDescription *description, TF_Status *status);

/* Loops. The program adds operations to the two graphs, and sets `cond_output`, `body_outputs` and `name`. */
typedef struct TF_WhileParams {
    const int ninputs;
    TF_Graph *const cond_graph;
    const TF_Output *const cond_inputs;
    TF_Output cond_output;
    TF_Graph *const body_graph;
    const TF_Output *const body_inputs;
    TF_Output *const body_outputs;
    const char *name;
} TF_WhileParams;

TF_WhileParams TF_NewWhile(TF_Graph *graph, TF_Output *inputs, int count, TF_Status *status);
void TF_FinishWhile(const TF_WhileParams *loop, TF_Status *status, TF_Output *outputs);
void TF_AbortWhile(const TF_WhileParams *loop);

/* Gradients. `dx` is NULL, or has the weights of each `y`. */
void TF_AddGradients(TF_Graph *graph, TF_Output *y, int y_count, TF_Output *x, int x_count, TF_Output *dx,
                     TF_Status *status, TF_Output *dy);
void TF_AddGradientsWithPrefix(TF_Graph *graph, const char *prefix, TF_Output *y, int y_count, TF_Output *x,
                               int x_count, TF_Output *dx, TF_Status *status, TF_Output *dy);

/* Functions. An `operation_count` of -1 takes all operations but those of the inputs. */
TF_Function *TF_GraphToFunction(const TF_Graph *graph, const char *name, unsigned char with_hash, int operation_count,
                                const TF_Operation *const *operations, int input_count, const TF_Output *inputs,
                                int output_count, const TF_Output *outputs, const char *const *output_names,
                                const TF_FunctionOptions *options, const char *description, TF_Status *status);
TF_Function *TF_GraphToFunctionWithControlOutputs(
    const TF_Graph *graph, const char *name, unsigned char with_hash, int operation_count,
    const TF_Operation *const *operations, int input_count, const TF_Output *inputs, int output_count,
    const TF_Output *outputs, const char *const *output_names, int control_count, const TF_Operation *const *controls,
    const char *const *control_names, const TF_FunctionOptions *options, const char *description, TF_Status *status);
TF_Function *TF_FunctionImportFunctionDef(const void *message, size_t length, TF_Status *status);
void TF_FunctionToFunctionDef(TF_Function *function, TF_Buffer *function_def, TF_Status *status);
const char *TF_FunctionName(TF_Function *function);
void TF_FunctionSetAttrValueProto(TF_Function *function, const char *attr, const void *message, size_t length,
                                  TF_Status *status);
void TF_FunctionGetAttrValueProto(TF_Function *function, const char *attr, TF_Buffer *value, TF_Status *status);
void TF_DeleteFunction(TF_Function *function);
void TF_GraphCopyFunction(TF_Graph *graph, const TF_Function *function, const TF_Function *gradient, TF_Status *status);
int TF_GraphNumFunctions(TF_Graph *graph);
int TF_GraphGetFunctions(TF_Graph *graph, TF_Function **functions, int most, TF_Status *status);

/* Importing a GraphDef */
TF_ImportGraphDefOptions *TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions *options);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions *options, const char *prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions *options, const char *device);
void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions *options, unsigned char uniquify);
void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions *options, unsigned char uniquify);
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions *options, const char *name, int index,
                                             TF_Output replacement);
void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions *options, const char *name,
                                                    TF_Operation *replacement);
void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions *options, TF_Operation *control);
void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions *options, const char *name, int index);
void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions *options, const char *name);
int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions *options);
int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions *options);
void TF_GraphImportGraphDef(TF_Graph *graph, const TF_Buffer *graph_def, const TF_ImportGraphDefOptions *options,
                            TF_Status *status);
void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph *graph, const TF_Buffer *graph_def,
                                             const TF_ImportGraphDefOptions *options, TF_Output *outputs, int count,
                                             TF_Status *status);
TF_ImportGraphDefResults *TF_GraphImportGraphDefWithResults(TF_Graph *graph, const TF_Buffer *graph_def,
                                                            const TF_ImportGraphDefOptions *options, TF_Status *status);
void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults *results, int *count, TF_Output **outputs);
void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults *results, int *count,
                                              TF_Operation ***operations);
void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults *results);

/* Sessions. Of a ConfigProto or a RunOptions, only the timeout and intra_op_parallelism_threads count. */
TF_SessionOptions *TF_NewSessionOptions(void);
void TF_SetConfig(TF_SessionOptions *options, const void *config, size_t length, TF_Status *status);
void TF_DeleteSessionOptions(TF_SessionOptions *options);
TF_Session *TF_NewSession(TF_Graph *graph, const TF_SessionOptions *options, TF_Status *status);
TF_Session *TF_LoadSessionFromSavedModel(const TF_SessionOptions *options, const TF_Buffer *run_options,
                                         const char *export_dir, const char *const *tags, int tag_count,
                                         TF_Graph *graph, TF_Buffer *meta_graph_def, TF_Status *status);
void TF_SessionRun(TF_Session *session, const TF_Buffer *run_options, const TF_Output *inputs,
                   TF_Tensor *const *feeds, int input_count, const TF_Output *outputs, TF_Tensor **results,
                   int output_count, const TF_Operation *const *targets, int target_count, TF_Buffer *run_metadata,
                   TF_Status *status);
void TF_CloseSession(TF_Session *session, TF_Status *status);
void TF_DeleteSession(TF_Session *session, TF_Status *status);

/* Devices */
TF_DeviceList *TF_SessionListDevices(TF_Session *session, TF_Status *status);
int TF_DeviceListCount(const TF_DeviceList *list);
const char *TF_DeviceListName(const TF_DeviceList *list, int index, TF_Status *status);
const char *TF_DeviceListType(const TF_DeviceList *list, int index, TF_Status *status);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList *list, int index, TF_Status *status);
uint64_t TF_DeviceListIncarnation(const TF_DeviceList *list, int index, TF_Status *status);
void TF_DeleteDeviceList(TF_DeviceList *list);

#ifdef __cplusplus
}
#endif

#endif
