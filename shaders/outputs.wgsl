// Writes the outputs where the update pass does not visit every element:
// for a tensor with no gradient, and before and after the step of selected rows.

struct Work {
    params: StepParams,
}

fn visit(tile: Tile, work: Work, place: Place) {
    let weights = load_weights(tile, place);
    write_outputs(tile, work.params, place, weights, weights);
}

@compute @workgroup_size(THREADS)
fn outputs(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    var params = load_step_params(tile.chunk.step_params);
    var needed = tile.exists;
    if (tile.params.flags & BEFORE_ROWS) != 0u {
        params.follows = false;
        needed &= params.refreshes || (HAS_AVERAGE && !params.average_started);
    } else if (tile.params.flags & AFTER_ROWS) != 0u {
        params.average_started = true;
    }
    if needed {
        walk(tile, Work(params), thread);
    }
}
