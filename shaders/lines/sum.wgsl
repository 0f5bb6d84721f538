// Sums over rows and columns of the gradient as the rule sees it. It does nothing
// where the measure pass's sums serve, which is in most checked steps.

struct Work {
    params: StepParams,
}

fn sample(tile: Tile, work: Work, place: Place) -> vec4f {
    let p = finite_or_zero(tile, get_weights(tile, load_weights(tile, place), 0u));
    return rule_gradient(tile, work.params, get_grad(tile, load_grad(tile, place), 0u), p);
}

@compute @workgroup_size(THREADS)
fn sum_lines(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    let params = load_step_params(tile.chunk.step_params);
    if tile.exists && params.applies && params.sums_lines_again {
        sum_band(tile, Work(params), thread);
    }
}
