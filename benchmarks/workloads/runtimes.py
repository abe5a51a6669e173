"""A model file on each library that reads one. Each gives a function from a dict of feeds to the list of outputs."""

from functools import partial


def on_flowgraph(path, threads, **options):
    import flowgraph as fg

    return partial(fg.Session(fg.load(path), threads=threads, **options).run, None)


def on_onnxruntime(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None)


def on_openvino(path, threads):
    import openvino

    # Left alone, it would compute in bfloat16 where the CPU can.
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", options)
    return lambda feeds: list(model(feeds).to_tuple())


RUNTIMES = {
    "flowgraph": on_flowgraph,
    "flowgraph, strict": partial(on_flowgraph, engine="native", strict=True),
    "onnxruntime": on_onnxruntime,
    "openvino": on_openvino,
}


def once(feeds, run):
    return run(feeds)


def each_of(many_feeds, run):
    return [output for feeds in many_feeds for output in run(feeds)]


def _setup(runtime, path, job, threads):
    return partial(job, RUNTIMES[runtime](path, threads))


def on_runtimes(path, job, runtimes=("flowgraph", "onnxruntime")):
    """The engines of a workload whose call is `job(run)`."""
    return {runtime: partial(_setup, runtime, str(path), job) for runtime in runtimes}
