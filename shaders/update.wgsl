// The update pass: reads and writes each value once.

#include "rules/prelude.wgsl"
#include "formats/bits.wgsl"
#include "formats/half.wgsl"
#include "formats/noise.wgsl"
#include "shared/table.wgsl"
#include "shared/tiles.wgsl"
#include "shared/slots.wgsl"
#include "formats/state_%s.wgsl" | format(state)

alias States = array<State, {{ quads }}>;

const WORKS_WHEN_SKIPPED = {{ "true" if dtypes.average or dtypes.copy or zero_grads else "false" }};

// What the prepare kernel decided for one tensor.
struct Orders {
    factors: vec2f,
    sign: u32,
    bound: f32,
    lr: f32,
    l2: f32,
    decoupled: f32,
    average_gain: f32,
    // Zero with no decay, so that an infinite weight (a mask, say) does not become 0·∞.
    decay_mask: u32,
    applies: bool,
    average_started: bool,
    zero_grad: bool,
    noise_key: u32,
    step: u32,
    paired: u32,
    hyper: Hyper,
}

fn orders_at(entry: u32) -> Orders {
    let gradient = table[entry + ENTRY_GRADIENT];
    let rates = bitcast<vec4f>(table[entry + ENTRY_RATES]);
    let mode = table[entry + ENTRY_MODE];
    var hyper: Hyper;
#for constant in constants
#set row = "row%d" | format(loop.index0)
    let {{ row }} = bitcast<vec4f>(table[entry + ENTRY_CONSTANTS + {{ loop.index0 }}u]);
#if constant.type == "Decay"
    hyper.{{ constant.name }} = Decay({{ row }}.x, {{ row }}.y, {{ row }}.z, {{ row }}.w);
#else
    hyper.{{ constant.name }} = {{ constant.type }}({{ row }}.x);
#endif
#endfor
    return Orders(
        bitcast<vec2f>(gradient.xy), gradient.z, bitcast<f32>(gradient.w),
        rates.x, rates.y, rates.z, rates.w,
        select(0u, 0xffffffffu, any(rates.yz != vec2f(0.0))),
        bool(mode.x & APPLIES), bool(mode.x & AVERAGE_STARTED), bool(mode.x & ZERO_GRAD), mode.y, mode.z, mode.w,
        hyper,
    );
}

// Advances four elements and returns the bits of their new weights.
fn advance(weights: vec4u, grad: vec4u, state: ptr<function, State>, o: Orders) -> vec4u {
    let p = bitcast<vec4f>(weights);
    // The product of the two factors can be subnormal. The integer operation
    // between them keeps a compiler from forming it.
    let halfway = bitcast<vec4u>(bitcast<vec4f>(grad) * o.factors.x) ^ vec4u(o.sign);
    var g = bitcast<vec4f>(halfway) * o.factors.y;
#if clip == "clip_value"
    g = clamp(g, vec4f(-o.bound), vec4f(o.bound));
#endif
    let pulled = bitcast<vec4f>(weights & vec4u(o.decay_mask));
    let change = o.lr * (direction(g + o.l2 * pulled, state, o.hyper) + o.decoupled * pulled);
    // Subtracting zero could still flush a subnormal weight or flip a zero's sign.
    return select(bitcast<vec4u>(p - change), weights, change == vec4f(0.0));
}

// Moves the weights' average toward them. One that has arrived stays, even at infinity.
fn follow(mean: vec4u, weights: vec4u, gain: f32) -> vec4u {
    let old = bitcast<vec4f>(mean);
    return select(bitcast<vec4u>(old + gain * (bitcast<vec4f>(weights) - old)), mean, mean == weights);
}

fn update_block(piece: Piece, block: u32, o: Orders) {
    var weights = load_weights(piece, block);
#if dtypes.average
    var mean = weights;
    if o.average_started {
        mean = load_average(piece, block);
    }
#endif

    if !WORKS_WHEN_SKIPPED || o.applies {
        let grad = load_grad(piece, block);
        var states = load_state(piece, block);
        // naga cannot pass a pointer to an element of an array.
        var state: State;
        let dice = Dice(o.noise_key, o.step, o.paired, piece.first_octet + block * BLOCK / 8u);
#for q in range(quads)
        state = states[{{ q }}];
        weights[{{ q }}] = advance(weights[{{ q }}], grad[{{ q }}], &state, o);
        states[{{ q }}] = state;
#if dtypes.weights == "bf16"
        weights[{{ q }}] = dither_bf16(weights[{{ q }}], weight_noise(dice, {{ q }}u));
#endif
#if dtypes.average
        mean[{{ q }}] = follow(mean[{{ q }}], weights[{{ q }}], o.average_gain);
#endif
#endfor
        store_weights(piece, block, weights);
        store_state(piece, block, states, dice);
    }

#if dtypes.average
    store_average(piece, block, mean);
#endif
#if dtypes.copy == "bf16"
#for q in range(quads)
    weights[{{ q }}] = round_bf16(weights[{{ q }}]);
#endfor
#endif
#if dtypes.copy
    store_copy(piece, block, weights);
#endif
#if zero_grads
    if o.zero_grad {
        store_grad(piece, block, Block());
    }
#endif
}

@compute @workgroup_size(THREADS)
fn update(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = flat_index(id, grid);
    if index >= launch.count {
        return;
    }
    let tile = tile_at(index);
    let orders = orders_at(tile.piece.entry);
    if !(WORKS_WHEN_SKIPPED || orders.applies) {
        return;
    }
    for (var block = tile.first_block + thread; block < tile.end_block; block += THREADS) {
        update_block(tile.piece, block, orders);
    }
}
