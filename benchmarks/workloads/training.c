/* Training steps of the GraphDef in a file, through one of the two C APIs, as a library that the harness calls. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 32, PIXELS = 784 };
static float images[BATCH * PIXELS];
static int32_t labels[BATCH];
static const int64_t shape[] = {BATCH, PIXELS};

#ifdef TENSORFLOW
#include <tensorflow/c/c_api.h>

static TF_Status *status;
static TF_Session *session;
static TF_Output inputs[2], loss;
static const TF_Operation *train;

static void must(void) {
    if (TF_GetCode(status) != TF_OK) fprintf(stderr, "%s\n", TF_Message(status)), exit(1);
}

static void open_model(const char *path) {
    static char bytes[1 << 22];
    TF_Buffer *buffer = TF_NewBufferFromString(bytes, fread(bytes, 1, sizeof bytes, fopen(path, "rb")));
    TF_Graph *graph = TF_NewGraph();
    TF_GraphImportGraphDef(graph, buffer, TF_NewImportGraphDefOptions(), status = TF_NewStatus());
    must();
    session = TF_NewSession(graph, TF_NewSessionOptions(), status);
    inputs[0].oper = TF_GraphOperationByName(graph, "images");
    inputs[1].oper = TF_GraphOperationByName(graph, "labels");
    loss.oper = TF_GraphOperationByName(graph, "loss");
    train = TF_GraphOperationByName(graph, "train");
    const TF_Operation *init = TF_GraphOperationByName(graph, "init");
    TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &init, 1, NULL, status);
    must();
}

float train_once(void) {
    TF_Tensor *feeds[] = {TF_AllocateTensor(TF_FLOAT, shape, 2, sizeof images),
                          TF_AllocateTensor(TF_INT32, shape, 1, sizeof labels)}, *result;
    memcpy(TF_TensorData(feeds[0]), images, sizeof images);
    memcpy(TF_TensorData(feeds[1]), labels, sizeof labels);
    TF_SessionRun(session, NULL, inputs, feeds, 2, &loss, &result, 1, &train, 1, NULL, status);
    must();
    float value = *(float *)TF_TensorData(result);
    TF_DeleteTensor(feeds[0]), TF_DeleteTensor(feeds[1]), TF_DeleteTensor(result);
    return value;
}
#else
#include <flowgraph.h>

static fg_session session;

static void must(int32_t code) {
    if (code != FG_OK) fprintf(stderr, "%s\n", fg_last_error()), exit(1);
}

static void open_model(const char *path) {
    fg_graph graph;
    fg_value nothing;
    must(fg_graph_load(path, &graph));
    must(fg_session_new(graph, NULL, &session));
    must(fg_run(session, NULL, NULL, 0, (const char *[]){"init"}, 1, NULL, &nothing));
}

float train_once(void) {
    fg_value feeds[2], results[2];
    float value;
    must(fg_tensor_new(FG_FLOAT32, shape, 2, images, sizeof images, &feeds[0]));
    must(fg_tensor_new(FG_INT32, shape, 1, labels, sizeof labels, &feeds[1]));
    must(fg_run(session, (const char *[]){"images", "labels"}, feeds, 2, (const char *[]){"loss", "train"}, 2, NULL,
                results));
    must(fg_tensor_read(results[0], FG_FLOAT32, sizeof value, &value));
    for (int i = 0; i < 2; i++) fg_release(feeds[i]), fg_release(results[i]);
    return value;
}
#endif

/* Returns the loss after ten steps. */
float begin(const char *path) {
    for (int i = 0; i < BATCH * PIXELS; i++) images[i] = i * 7919 % 256 / 255.0f;
    for (int i = 0; i < BATCH; i++) labels[i] = i % 10;
    open_model(path);
    for (int i = 0; i < 10; i++) train_once();
    return train_once();
}
