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
TF_Operation *TF_FinishOperation(TF_OperationDescription *description, TF_Status *status);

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

#ifdef __cplusplus
}
#endif

#endif
