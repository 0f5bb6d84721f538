// What a step writes besides weights and state: the EMA, the 16-bit copy, and zeros in the gradient.

// Moves an average toward the weights. One that has arrived stays, even at infinity.
fn follow(mean: vec4u, weights: vec4u, gain: f32) -> vec4u {
    let old = bitcast<vec4f>(mean);
    return select(bitcast<vec4u>(old + gain * (bitcast<vec4f>(weights) - old)), mean, mean == weights);
}

fn write_outputs(tile: Tile, params: StepParams, place: Place, old: StoredWeights, weights: StoredWeights) {
    if HAS_AVERAGE {
        var means: StoredAverage = load_average(tile, place);
        for (var v = 0u; v < VECS; v++) {
            let mean = select(get_weights(tile, old, v), get_average(tile, means, v), params.average_started);
            set_average(&means, v, select(mean, follow(mean, get_weights(tile, weights, v), params.average_gain), params.follows));
        }
        store_average(tile, place, means);
    }
    if HAS_COPY {
        var copy: StoredCopy;
        for (var v = 0u; v < VECS; v++) {
            set_copy(&copy, v, get_weights(tile, weights, v));
        }
        store_copy(tile, place, copy);
    }
    if ZEROES_GRAD && params.zeroes_grad {
        store_grad(tile, place, StoredGrad());
    }
}
