"""What each flag of a trial means, and then what to do about it."""

# These say how a figure came about. Any other flag changes how it must be read, and so is a caveat.
ONLY_NOTES = ("cached-tokens", "no-telemetry", "power-capped", "waived-tests")

FLAGS = {
    "allocator-retries": "The GPU's memory was so full that steps waited for it to be freed. Lower batch_size.",
    "attention-loop": (
        "The GPU ran attention once for each sample of a pack, which is slow. "
        "Use half precision on compute capability 8.0 or more, or turn the model's attention dropout off."
    ),
    "broken-rows": "Some rows of the data could not be read. Mend them, or accept the smaller set.",
    "buffered-stream": (
        "Some replies were held back and came at once, so they keep no limit, and their tokens' times are left out. "
        "Turn off the buffering of the server or its proxy."
    ),
    "cache-hits": (
        "The server had cached more than the prompts themselves share, so some first tokens came early. "
        "Leave unique_prompts at its default, or turn the server's cache off."
    ),
    "cached-tokens": "The tokens came from the cache, so tokenizing was not timed. To time it, set cache: false.",
    "capped-lengths": (
        "Some of the trace's requests were cut to max_input_tokens or max_output_tokens, so the load is lighter than "
        "the recorded one. The trial's details say by how much."
    ),
    "client-lag": "The client fell behind, so some of the time is its own. Give it more ranks, or a node of its own.",
    "compiled-while-measured": "The model was compiled during a measured iteration. Raise warmup.",
    "cut-prompts": (
        "The server read only a part of some prompts, so they keep no limit, and their figures are left out. "
        "Raise the server's context length, or shorten the prompts."
    ),
    "cut-samples": "Some samples were cut to the maximum length. Raise max_length to keep them whole.",
    "drifted": "The speed changed while the trial ran. Raise warmup, and look for heat or other work on the node.",
    "dropped-samples": "Some samples were left out of the packs. Raise max_length to keep long ones.",
    "ecc-errors": "The GPU's memory has had uncorrected errors. Have the GPU checked before you rely on it.",
    "empty-inputs": "Some inputs have no text. Remove those rows, or check that the right column is read.",
    "excerpt": "The log lacks the program's ending, so some results may be missing. Give the whole output.",
    "empty-rows": "The trace has requests with no input or no output, such as failed ones. They were not sent.",
    "failed-requests": "Some requests failed, and each ranks as the slowest. The view requests has their errors.",
    "few-requests": "A p99 of fewer than 100 requests is little more than the slowest one. Raise requests.",
    "graphs-failed": "CUDA graphs failed, so the fast engine decoded far slower without them. The log has the cause.",
    "forced-kill": "gpu-burn had to kill a process, so a GPU may have hung at the very end. Burn it again.",
    "forked-rows": "A forked child yielded rows, which were left out. Yield them from the rank's own process.",
    "hidden-reasoning": "The chat template hid earlier answers' reasoning. To train on it, give each answer a row.",
    "inexact-prompts": "The server counted the prompts as far from their length. Name its tokenizer in the step.",
    "late-capture": "CUDA graphs were captured during the timed pass, which counts that time. Give more data.",
    "limits-never-met": (
        "No load that was tried kept the limits, so the figures are of the lowest. "
        "Loosen the limits, unless another flag gives the cause."
    ),
    "limits-never-missed": "Every load that was tried kept the limits, so the server may bear more. Try a fixed one.",
    "long-outputs": (
        "Some replies were longer than asked, so they keep no limit, and their latency and throughput are left out. "
        "Give the server's own field for the length in body."
    ),
    "missing-links": "Some pairs of GPUs have no figure. Check with nvidia-smi topo -m that this is by design.",
    "no-padding": "A padded batch of one sample has no padding, so it misleads as a baseline. Raise batch_size.",
    "no-telemetry": (
        "The GPU gave no telemetry, so heat, power, memory errors and other processes were not checked. "
        "Check them with the maker's own tool."
    ),
    "no-usage": "The server did not count its tokens, so figures that need them are left out. Have it report usage.",
    "non-finite": "A loss or a metric was NaN or infinite. Try a higher precision, or a lower learning rate.",
    "overlap-unknown": (
        "The times varied too much beside the shorter part to tell how much was hidden. "
        "Raise iterations, or set size and size_bytes so that the parts take about as long."
    ),
    "overlapping-iterations": "Iterations add up to more than the trial took, so rates are wrong. Time them as one.",
    "power-capped": "The GPU met its power cap, as a healthy one does under load. Compare only GPUs with equal caps.",
    "random-weights": "The model has random weights, so its outputs are not scored. Name a real model to get scores.",
    "redone-batches": "A worker died, and its batches were done again, which took time. Run the step again.",
    "remote-memory": (
        "The trial could use no CPU next to its GPU, so its host copies may read low. Allow it all the node's CPUs."
    ),
    "reworded-samples": "Some chats could not be packed just as their rows have them. The trial's details say how.",
    "rouge-ignores-script": "ROUGE cannot see most of the references' letters, so it is left out. Go by BLEU instead.",
    "shared-gpu": "Another process was on the GPU. Stop it, and run the step again.",
    "rough-capacity": (
        "The step's requests are too few to tell whether 99% keep the limits, so the load found may be too high. "
        "Remove requests."
    ),
    "short-load": "The load was not full for over 5% of the time, so the throughput reads low. Raise requests.",
    "short-outputs": "Some replies ended early, which flatters their latency. Ask for their full length with body.",
    "skipped-updates": "Gradients overflowed, and skipping those updates made the steps faster. Raise warmup.",
    "small-arrays": "STREAM's arrays may fit the cache, so its rates may read high. Raise STREAM_ARRAY_SIZE.",
    "small-set": "The set is too small to trust speed or scores. Give more data, or raise limit.",
    "started-apart": "The node's GPUs, or the trial's ranks, did not start together. Run the step again.",
    "throttled": "Heat or its power supply slowed the GPU. Check its cooling and power, and run the step again.",
    "truncated-inputs": "Some inputs were cut to the maximum length. Raise max_source_length if the model allows it.",
    "truncated-outputs": "Some outputs reached the maximum length. Raise generation.max_new_tokens.",
    "truncated-references": "The loss left out the end of some references. Use a model that takes longer texts.",
    "unchecked": "The program did not check its values, so a wrong one would not show. Turn its check on.",
    "uneven-ranks": "The processes ran different numbers of iterations, which understates a rate. Give each as many.",
    "waived-tests": "nvbandwidth left out tests that need peer access. With several GPUs, check their links.",
    "wrong-result": "The device computed something other than the reference. Have it checked before you rely on it.",
}
