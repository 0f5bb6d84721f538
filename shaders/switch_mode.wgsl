// Takes a schedule-free rule's weights to those to evaluate, or back: p + mix·(z − p).

fn visit(tile: Tile, work: Work, place: Place) {
    let old = load_weights(tile, place);
    let stored = load_state(tile, place);
    let rng = rng_at(tile, work.params, place);
    var weights: StoredWeights = old;
    for (var v = 0u; v < VECS; v++) {
        let bits = get_weights(tile, old, v);
        let p = finite_or_zero(tile, bits);
        let change = work.params.mix * (second_weights(get_state(stored, v, p)) - p);
        set_weights(&weights, v, select(rounded_weights(bitcast<vec4f>(bits) + change, rng, v), bits, change == vec4f()));
    }
    store_weights(tile, place, weights);
}

@compute @workgroup_size(THREADS)
fn switch_mode(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    let work = work_of(tile);
    if tile.exists && work.params.mix != 0.0 {
        walk(tile, work, thread);
    }
}
