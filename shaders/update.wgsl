// The update pass: reads and writes each value once.

// Beside a mask or a list, outputs.wgsl does that work.
const WORKS_WHEN_SKIPPED = (HAS_AVERAGE || HAS_COPY || ZEROES_GRAD) && SELECTION == SELECT_ALL;

// Returns the new weights.
fn step_weights(tile: Tile, work: Work, place: Place, old: StoredWeights) -> StoredWeights {
    let grad = load_grad(tile, place);
    let stored = load_state(tile, place);
    let rng = rng_at(tile, work.params, place);
    var weights = old;
    var next: NextState;
    for (var v = 0u; v < VECS; v++) {
        let p = get_weights(tile, old, v);
        let g = get_grad(tile, grad, v);
        let x = element_at(tile, work, place, v, p, g);
        var state = get_state(stored, v, x.p);
        var change = update(x, &state, work.hyper);
        if !APPLIES_DECAY {
            change += x.lr * work.params.decoupled * x.p;
        }
        set_state(&next, v, state, g);
        // Subtracting zero could still flush a subnormal weight or flip a zero's sign.
        set_weights(&weights, v, select(rounded_weights(bitcast<vec4f>(p) - change, rng, v), p, change == vec4f()));
    }
    store_weights(tile, place, weights);
    store_state(tile, place, stored, next, rng);
    return weights;
}

fn visit(tile: Tile, work: Work, place: Place) {
    let old = load_weights(tile, place);
    var weights = old;
    if !WORKS_WHEN_SKIPPED || work.params.applies {
        weights = step_weights(tile, work, place, old);
    }
    write_outputs(tile, work.params, place, old, weights);
}

@compute @workgroup_size(THREADS)
fn update_weights(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    let work = work_of(tile);
    if tile.exists && (WORKS_WHEN_SKIPPED || work.params.applies) {
        walk(tile, work, thread);
    }
}
