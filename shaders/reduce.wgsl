// The first pass of a rule that needs norms over the tensor: it advances the state,
// and leaves two `Sums` for each tile.

var<private> reduced_sums: Sums;
var<private> weight_sums: Sums;

fn squares_of(tile: Tile, values: vec4f) -> Sums {
    let kind = kind_of(largest(magnitude(bitcast<vec4u>(values))));
    let scaled = opaque(values * scale_of(kind), tile.params.ones);
    return sums_of(kind, dot(scaled, scaled));
}

fn visit(tile: Tile, work: Work, place: Place) {
    let weights = load_weights(tile, place);
    let grad = load_grad(tile, place);
    let stored = load_state(tile, place);
    var next: NextState;
    for (var v = 0u; v < VECS; v++) {
        let g = get_grad(tile, grad, v);
        let x = element_at(tile, work, place, v, get_weights(tile, weights, v), g);
        var state = get_state(stored, v, x.p);
        reduced_sums += squares_of(tile, select(vec4f(), reduce(x, &state, work.hyper), live_lanes(place, v)));
        weight_sums += squares_of(tile, x.p);
        set_state(&next, v, state, g);
    }
    store_state(tile, place, stored, next, rng_at(tile, work.params, place));
}

@compute @workgroup_size(THREADS)
fn reduce_tensors(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    let work = work_of(tile);
    if tile.exists && work.params.applies {
        walk(tile, work, thread);
    }
    let reduced = workgroup_total(thread, reduced_sums);
    workgroupBarrier();
    let weights = workgroup_total(thread, weight_sums);
    if thread == 0u && tile.exists {
        let at = tile.chunk.partials + tile.index * 2u * PARTIAL_WORDS;
        store_partial(at, Partial(reduced));
        store_partial(at + PARTIAL_WORDS, Partial(weights));
    }
}
