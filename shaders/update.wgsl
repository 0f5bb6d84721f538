// The update pass: reads and writes each value once.

// Beside a mask or a list, outputs.wgsl does that work.
const WORKS_WHEN_SKIPPED = (HAS_AVERAGE || HAS_COPY || ZEROES_GRAD) && SELECTION == SELECT_ALL;

// What a thread has loaded, besides the weights.
struct Loaded {
    state: StoredState,
    grad: StoredGrad,
    rng: Rng,
    place: Place,
}

fn step_vec4(tile: Tile, work: Work, loaded: Loaded, v: u32, weights: ptr<function, StoredWeights>, next: ptr<function, NextState>) {
    let p = get_weights(tile, *weights, v);
    let g = get_grad(tile, loaded.grad, v);
    let x = element_at(tile, work, loaded.place, v, p, g);
    var state = get_state(loaded.state, v, x.p);
    var change = update(x, &state, work.hyper);
    if !APPLIES_DECAY {
        change += x.lr * work.params.decoupled * x.p;
    }
    set_state(next, v, state, g);
    // Subtracting zero could still flush a subnormal weight or flip a zero's sign.
    let stays = (change == vec4f()) | (vec4<bool>(STRADDLES) & !live_lanes(loaded.place, v));
    set_weights(weights, v, select(rounded_weights(bitcast<vec4f>(p) - change, loaded.rng, v), p, stays));
}

// Returns the new weights.
fn step_weights(tile: Tile, work: Work, place: Place, old: StoredWeights) -> StoredWeights {
    let loaded = Loaded(load_state(tile, place), load_grad(tile, place), rng_at(tile, work.params, place), place);
    var weights: StoredWeights = old;
    var next: NextState;
    // Compilers do not unroll a loop this long, and then index its arrays through branches.
    step_vec4(tile, work, loaded, 0u, &weights, &next);
    if VECS > 1u {
        step_vec4(tile, work, loaded, 1u, &weights, &next);
    }
    if VECS > 2u {
        step_vec4(tile, work, loaded, 2u, &weights, &next);
        step_vec4(tile, work, loaded, 3u, &weights, &next);
    }
    store_weights(tile, place, weights);
    store_state(tile, place, loaded.state, next, loaded.rng);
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
