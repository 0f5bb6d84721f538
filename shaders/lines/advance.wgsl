// One thread for each row or column advances its state, and leaves the result in the table.

@compute @workgroup_size(THREADS)
fn advance_lines(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let dispatch = dispatch_params();
    let workgroup = flat_index(id, grid);
    let job = load_line_job(item_of(dispatch, workgroup));
    let index = (workgroup - job.first_tile) * THREADS + thread;
    if index >= job.count {
        return;
    }
    var line = index;
    if job.targets != 0u {
        line = table[job.targets + index] - 1u;
        table[job.targets + index] = 0u;
    }
    let params = load_step_params(job.step_params);
    if !params.applies || line == 0xffffffffu {
        return;
    }
    let factor = select(params.factor, 1.0, params.sums_lines_again);
    let mean_square = bitcast<f32>(table[job.sums + index]) / job.line_len * (factor * factor);
    let value = update_line(line_state[job.state + line], mean_square, load_hyper(job.step_params + STEP_PARAMS_WORDS));
    line_state[job.state + line] = value;
    table[job.values + index] = bitcast<u32>(value);
}
