// Copies rows for a remap. It walks the sources as a list: the old rows stand where
// a step has its weights, and the new rows where it has its compact gradient.

alias Work = u32;

fn visit(tile: Tile, work: Work, place: Place) {
    store_grad(tile, place, load_weights(tile, place));
}

@compute @workgroup_size(THREADS)
fn gather(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    if tile.exists {
        walk(tile, 0u, thread);
    }
}
