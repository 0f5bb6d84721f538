// One level of a tree of sums. It takes an array [outer, len, inner] in the table
// to [outer, ⌈len / FAN_IN⌉, inner], in a fixed order.

@compute @workgroup_size(THREADS)
fn fold(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let workgroup = flat_index(id, grid);
    let job = load_fold(item_of(dispatch_params(), workgroup));
    let index = (workgroup - job.first_tile) * THREADS + thread;
    if index >= job.outputs {
        return;
    }
    let folded_len = (job.len + FAN_IN - 1u) / FAN_IN;
    let outer = index / job.inner / folded_len;
    let first = index / job.inner % folded_len * FAN_IN;
    var sum = 0.0;
    for (var i = first; i < min(first + FAN_IN, job.len); i++) {
        sum += job.scale * bitcast<f32>(table[job.input + (outer * job.len + i) * job.inner + index % job.inner]);
    }
    table[job.output + index] = bitcast<u32>(sum);
}
