/* Sessions. Each run sees every edit of the graph so far. */
#include "dropin.h"

/* The numbers of ConfigProto's `intra_op_parallelism_threads` and `operation_timeout_in_ms`, and of
   `RunOptions.timeout_in_ms`. */
enum { CONFIG_THREADS = 2, CONFIG_TIMEOUT = 11, RUN_TIMEOUT = 2 };

struct TF_SessionOptions {
    int64_t threads, milliseconds;
};

struct TF_Session {
    TF_Graph *graph;
    fg_tf_session handle;
    int64_t milliseconds;
    bool closed;
};

TF_SessionOptions *TF_NewSessionOptions(void) { return allocate(1, sizeof(TF_SessionOptions)); }

void TF_SetConfig(TF_SessionOptions *options, const void *config, size_t length, TF_Status *status) {
    begin(status);
    if (note(status, fg_tf_setting(config, length, CONFIG_THREADS, &options->threads)))
        note(status, fg_tf_setting(config, length, CONFIG_TIMEOUT, &options->milliseconds));
}

void TF_DeleteSessionOptions(TF_SessionOptions *options) { free(options); }

TF_Session *TF_NewSession(TF_Graph *graph, const TF_SessionOptions *options, TF_Status *status) {
    fg_tf_session handle;
    begin(status);
    if (!note(status, fg_tf_session_new(graph->handle, options ? options->threads : 0, &handle))) return NULL;
    TF_Session *session = allocate(1, sizeof *session);
    *session = (TF_Session){graph, handle, options ? options->milliseconds : 0, false};
    __atomic_add_fetch(&graph->users, 1, __ATOMIC_RELAXED);
    return session;
}

TF_Session *TF_LoadSessionFromSavedModel(const TF_SessionOptions *options, const TF_Buffer *run_options,
                                         const char *export_dir, const char *const *tags, int tag_count,
                                         TF_Graph *graph, TF_Buffer *meta_graph_def, TF_Status *status) {
    (void)run_options;
    fg_value meta_graph;
    TF_Session *session = TF_NewSession(graph, options, status);
    if (!session) return NULL;
    if (note(status, fg_tf_load_saved_model(session->handle, export_dir, tags, tag_count, &meta_graph))) {
        fill_buffer(meta_graph_def, meta_graph, status);
        return session;
    }
    TF_Status unwanted = {TF_OK, NULL};
    TF_DeleteSession(session, &unwanted);
    return NULL;
}

void TF_CloseSession(TF_Session *session, TF_Status *status) {
    begin(status);
    session->closed = true;
}

void TF_DeleteSession(TF_Session *session, TF_Status *status) {
    begin(status);
    if (!session) return;
    fg_release(session->handle);
    TF_DeleteGraph(session->graph);
    free(session);
}

/* `names` and `values` hold the feeds, then the outputs, then the targets. */
static void run(const TF_Session *session, const TF_Buffer *run_options, const char *const *names, fg_value *values,
                int feeds, int outputs, int targets, TF_Status *status) {
    int64_t milliseconds = 0;
    if (run_options) note(status, fg_tf_setting(run_options->data, run_options->length, RUN_TIMEOUT, &milliseconds));
    fg_run_options limits = {sizeof limits, .timeout = (milliseconds ? milliseconds : session->milliseconds) / 1000.0};
    if (status->code == TF_OK)
        note(status, fg_tf_run(session->handle, names, values, feeds, names + feeds, outputs + targets,
                               limits.timeout ? &limits : NULL, values + feeds));
}

void TF_SessionRun(TF_Session *session, const TF_Buffer *run_options, const TF_Output *inputs, TF_Tensor *const *feeds,
                   int input_count, const TF_Output *outputs, TF_Tensor **results, int output_count,
                   const TF_Operation *const *targets, int target_count, TF_Buffer *run_metadata, TF_Status *status) {
    (void)run_metadata;
    begin(status);
    for (int i = 0; i < output_count; i++) results[i] = NULL;
    if (session->closed) refuse(status, TF_CANCELLED, "The session has been closed.");
    if (input_count < 0 || output_count < 0 || target_count < 0)
        refuse(status, TF_INVALID_ARGUMENT, "A number of inputs, outputs or targets is negative.");
    if (status->code != TF_OK) return;

    int count = input_count + output_count + target_count;
    char **names = allocate(count, sizeof *names), **next = names;
    fg_value *values = allocate(count, sizeof *values);
    for (int i = 0; i < input_count; i++) *next++ = name_in(session->graph, inputs[i], status);
    for (int i = 0; i < output_count; i++) *next++ = name_in(session->graph, outputs[i], status);
    for (int i = 0; i < target_count; i++)
        *next++ = name_in(session->graph, (TF_Output){(TF_Operation *)targets[i], CONTROL}, status);
    for (int i = 0; i < input_count; i++) to_passing_value(feeds[i], &values[i], status);
    if (status->code == TF_OK)
        run(session, run_options, (const char *const *)names, values, input_count, output_count, target_count, status);
    for (int i = 0; i < output_count && status->code == TF_OK; i++)
        results[i] = from_value(values[input_count + i], true, status);

    for (int i = 0; i < output_count && status->code != TF_OK; i++) {
        TF_DeleteTensor(results[i]);
        results[i] = NULL;
    }
    for (int i = 0; i < count; i++) {
        free(names[i]);
        fg_release(values[i]);
    }
    free(names);
    free(values);
}

/* There is one device, whatever an operation asks for. */
struct TF_DeviceList {
    int count;
};

TF_DeviceList *TF_SessionListDevices(TF_Session *session, TF_Status *status) {
    (void)session;
    begin(status);
    TF_DeviceList *list = allocate(1, sizeof *list);
    list->count = 1;
    return list;
}

void TF_DeleteDeviceList(TF_DeviceList *list) { free(list); }
int TF_DeviceListCount(const TF_DeviceList *list) { return list->count; }

static bool has_device(const TF_DeviceList *list, int index, TF_Status *status) {
    begin(status);
    return (list && 0 <= index && index < list->count) ||
           refuse(status, TF_INVALID_ARGUMENT, "The list has no such device. Ask TF_DeviceListCount.");
}

const char *TF_DeviceListName(const TF_DeviceList *list, int index, TF_Status *status) {
    return has_device(list, index, status) ? "/job:localhost/replica:0/task:0/device:CPU:0" : NULL;
}

const char *TF_DeviceListType(const TF_DeviceList *list, int index, TF_Status *status) {
    return has_device(list, index, status) ? "CPU" : NULL;
}

/* TensorFlow says this of every CPU. It limits nothing. */
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList *list, int index, TF_Status *status) {
    return has_device(list, index, status) ? 256 << 20 : -1;
}

/* Any number but 0, since the device never starts anew. */
uint64_t TF_DeviceListIncarnation(const TF_DeviceList *list, int index, TF_Status *status) {
    return has_device(list, index, status);
}
