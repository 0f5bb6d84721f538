// Adam's f32 update kernel as a GPU gets it, for reading only. To write this file again:
// RENDER=1 cargo test --test api the_rendered_update_kernel

// Adam (Kingma and Ba, 2015).
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let v = average(state.exp_avg_sq, x.g * x.g, h.beta2);
    *state = State(m, v);
    return x.lr * debiased_ratio(m, v, h.beta1, h.beta2, h.eps);
}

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

// What `prepare` left in the table for a tile's tensor.
struct Work {
    params: StepParams,
    hyper: Hyper,
}

fn work_of(tile: Tile) -> Work {
    return Work(load_step_params(tile.chunk.step_params), load_hyper(tile.chunk.step_params + STEP_PARAMS_WORDS));
}

// Gathers what a rule sees of four elements.

fn table_floats(at: vec4u) -> vec4f {
    return bitcast<vec4f>(vec4u(table[at.x], table[at.y], table[at.z], table[at.w]));
}

fn element_at(tile: Tile, work: Work, place: Place, v: u32, weights: vec4u, grad: vec4u) -> Element {
    var x: Element;
    x.p = finite_or_zero(tile, weights);
    x.g = rule_gradient(tile, work.params, grad, x.p);
    x.lr = vec4f(work.hyper.lr);
    x.decay = work.params.decoupled * x.p;
    x.norm = work.params.norm;
    x.weight_norm = work.params.weight_norm;
    if HAS_COLUMN_LR {
        let rates = load_column_rates(tile.chunk.column_rates);
        x.lr *= read_column_lr(rates.at + position(place, v, rates.columns, rates.first_column).column);
    }
    if HAS_ROW_STATE {
        let lines = load_line_layout(tile.chunk.line_layout);
        let at = position(place, v, lines.columns, lines.first_column);
        // Lanes past the end of the tensor stay in its last row.
        let row = min(lines.first_row + at.row, vec4u(lines.rows - 1u));
        x.row = table_floats(lines.row_values + row);
        if HAS_COLUMN_STATE {
            let matrix = matrix_of(row, lines.rows_per_matrix);
            x.column = table_floats(lines.column_values + matrix * lines.columns + at.column);
            x.row_mean = table_floats(lines.row_means + matrix);
        }
    }
    return x;
}

fn matrix_of(row: vec4u, rows_per_matrix: u32) -> vec4u {
    if ALIGNED_COLUMNS {
        return vec4u(row.x / rows_per_matrix);
    }
    return row / rows_per_matrix;
}

// From stored values to those that a rule sees.

// A weight that is not finite, such as one of an attention mask, is not decayed or counted in a norm.
// The limit is the largest f32. It comes from the table, so that no compiler assumes the test away.
fn finite_or_zero(tile: Tile, bits: vec4u) -> vec4f {
    let p = bitcast<vec4f>(bits);
    return select(vec4f(), p, abs(p) <= vec4f(bitcast<f32>(tile.params.ones & 0x7f7fffffu)));
}

// Unscaled, clipped, negated to maximize, and with L2 decay.
fn rule_gradient(tile: Tile, params: StepParams, stored: vec4u, p: vec4f) -> vec4f {
    // The product of the two factors can underflow. A zero that the compiler cannot see keeps them apart.
    let zero = bitcast<f32>(~tile.params.ones);
    var g = (bitcast<vec4f>(stored) * params.prescale + zero) * params.factor;
    if CLIP == CLIP_VALUE {
        g = clamp(g, vec4f(-params.bound), vec4f(params.bound));
    }
    return g + params.l2 * p;
}

// Visits every element of a tile, with neighbouring threads on neighbouring addresses.

fn walk(tile: Tile, work: Work, thread: u32) {
    let end = tile_end(tile);
    for (var first = tile.index * TILE + thread * WIDTH; first < end; first += THREADS * WIDTH) {
        visit(tile, work, flat_place(tile, first));
    }
}

// The places of a chunk that is taken as one flat run.

const TILE = THREADS * WIDTH * ROUNDS;

fn tile_end(tile: Tile) -> u32 {
    return min((tile.index + 1u) * TILE, tile.chunk.len);
}

fn flat_place(tile: Tile, first: u32) -> Place {
    return Place(first, first, 1u, tile.chunk.len - first, 0u, 0u);
}

// The position of vec4 `v` in rows of `columns`, where the chunk starts at column `first_column`.
fn position(place: Place, v: u32, columns: u32, first_column: u32) -> Position {
    let index = first_column + place.first + 4u * v;
    let row = index / columns;
    let unwrapped = index - row * columns + LANES;
    if ALIGNED_COLUMNS {
        return Position(vec4u(row), unwrapped);
    }
    let carry = vec4u(unwrapped >= vec4u(columns)) + vec4u(unwrapped >= vec4u(2u * columns)) + vec4u(unwrapped >= vec4u(3u * columns));
    return Position(row + carry, unwrapped - carry * columns);
}

// A chunk is a run of one tensor's elements that fits a binding,
// and a tile is the part of a chunk that one workgroup covers.

// The elements that a thread takes at a time.
const WIDTH = 4u * VECS;

// Their bits as f32, whatever type they are stored in.
alias Values = array<vec4u, VECS>;

struct Tile {
    params: DispatchParams,
    chunk: Chunk,
    index: u32,  // within the chunk
    exists: bool,
}

// Where a thread's elements are: at `first`, `first + stride` and so on, below `first + len`.
struct Place {
    first: u32,
    first_grad: u32,  // the same in the gradient, which differs beside a list
    stride: u32,
    len: u32,
    entry: u32,       // in a walk by rows: the gradient's row, within the chunk
    column: u32,      // and the first element's column
}

// For each of four elements, a row and a column.
struct Position {
    row: vec4u,
    column: vec4u,
}

fn tile_at(id: vec3u, grid: vec3u) -> Tile {
    let params = dispatch_params();
    let workgroup = flat_index(id, grid);
    let chunk = load_chunk(item_of(params, workgroup));
    return Tile(params, chunk, workgroup - chunk.first_tile, workgroup < params.count);
}

// Which of the four elements of vec4 `v` exist, and are selected.
fn live_lanes(place: Place, v: u32) -> vec4<bool> {
    if STRADDLES {
        // Here `len` counts from the row's start. A column before that has wrapped around.
        return place.column + LANES < vec4u(place.len);
    }
    return vec4<bool>(VECTORIZED) | ((4u * v + LANES) * place.stride < vec4u(place.len));
}

// Random bits for stochastic rounding: a pure function of the seed, the
// tensor's name, its step and the element's index, so layout plays no part.

const GOLDEN = 0x9e3779b9u;

// MurmurHash3's finalizer.
fn mix_bits(key: u32) -> u32 {
    var x = key;
    x = (x ^ (x >> 16u)) * 0x85ebca6bu;
    x = (x ^ (x >> 13u)) * 0xc2b2ae35u;
    return x ^ (x >> 16u);
}

// A draw for each of a thread's vec4s.
alias Noise = array<u32, VECS>;

// What a thread's noise is drawn from. With all fields zero, it rounds to nearest.
struct Rng {
    is_random: bool,
    key: u32,
    step: u32,
    paired: u32,  // 0 or 1
    first: u32,   // the first element's index in its tensor
    decays: bool, // whether L2 decay gives a gradient to elements that have none
}

fn rng_at(tile: Tile, params: StepParams, place: Place) -> Rng {
    return Rng(true, params.noise_key, params.step, u32(params.pairs_noise), tile.chunk.first + place.first, params.l2 != 0.0);
}

// One draw serves a vec4. Sixteen elements share one hash, and their four draws are evenly
// spread offsets from it. Each is still uniform, which is all that unbiased rounding needs.
fn draw(key: u32, rng: Rng, v: u32) -> u32 {
    let within = select(rng.first / 4u % 4u, 0u, VECS == 4u) + v;
    return select(0x80000000u, mix_bits(key ^ (rng.first / 16u)) + within * GOLDEN, rng.is_random);
}

// An average sums its rounding errors, so where steps are paired the second
// takes the opposite of the first's noise, and that part of the errors cancels.
fn moment_noise(rng: Rng, moment: u32) -> Noise {
    let key = mix_bits(mix_bits(rng.key + moment + 1u) ^ mix_bits(rng.step >> rng.paired));
    var draws: Noise;
    for (var v = 0u; v < VECS; v++) {
        draws[v] = draw(key, rng, v) ^ (0u - (rng.step & rng.paired));
    }
    return draws;
}

// The bits to store for new weights. For bf16 it adds a random share of the last place,
// so that cutting off the low bits keeps the mean. NaN and infinity stay what they are.
fn rounded_weights(weights: vec4f, rng: Rng, v: u32) -> vec4u {
    if !BF16_WEIGHTS {
        return bitcast<vec4u>(weights);
    }
    let noise = draw(mix_bits(rng.key ^ mix_bits(rng.step)), rng, v);
    let share = f32(noise >> 16u) * 0x1p-23f + 0x1p-25f;
    return bitcast<vec4u>(weights + share * bitcast<vec4f>(bitcast<vec4u>(weights) & vec4u(0xff800000u)));
}

// The types that vectorized bindings are made of.

alias Vec4 = vec4u;
alias Vec2 = vec2u;

fn from_vec4(stored: Vec4) -> vec4u { return stored; }
fn to_vec4(words: vec4u) -> Vec4 { return words; }
fn from_vec2(stored: Vec2) -> vec2u { return stored; }
fn to_vec2(words: vec2u) -> Vec2 { return words; }

// What every kernel uses.
//
// Shaders may assume that no float is NaN or infinite, may flush subnormals, and may
// reassociate. Whatever depends on those works on the bits.

const MAGNITUDE = 0x7fffffffu;
const INFINITY = 0x7f800000u;
const LANES = vec4u(0u, 1u, 2u, 3u);

fn magnitude(bits: vec4u) -> vec4u {
    return bits & vec4u(MAGNITUDE);
}

fn largest(v: vec4u) -> u32 {
    return max(max(v.x, v.y), max(v.z, v.w));
}

// `x` itself. A compiler cannot know that `ones` has every bit set,
// so it cannot merge the products before this with those after it.
fn opaque(x: vec4f, ones: u32) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(x) & vec4u(ones));
}

// Grids have two dimensions, because devices limit the length of each.
fn flat_index(id: vec3u, grid: vec3u) -> u32 {
    return id.y * grid.x + id.x;
}

// The uniform holds only an offset, because lavapipe 22.3 compiles a kernel again
// at every dispatch when a uniform steers enough of it.
fn dispatch_params() -> DispatchParams {
    return load_dispatch_params(params_at.x);
}

// The record that a workgroup works on. A grid's spare workgroups get the last one.
fn item_of(params: DispatchParams, workgroup: u32) -> u32 {
    return table[params.items + min(workgroup, params.count - 1u)];
}

// What every rule can use. A rule is a pure function,
//
//     fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f
//
// that advances the state of four elements and returns what to subtract from their weights.
// State and Hyper are generated from the rule's signature and constants.

// The fields are those of `Element` in Rust.
struct Element {
    g: vec4f,
    p: vec4f,
    lr: vec4f,
    decay: vec4f,
    row: vec4f,
    column: vec4f,
    row_mean: vec4f,
    norm: f32,
    weight_norm: f32,
}

// One step of an exponential moving average.
fn average(old: vec4f, sample: vec4f, decay: Decay) -> vec4f {
    return decay.keep * old + decay.gain * sample;
}

// m̂ / (√v̂ + ε), where the hats are the bias corrections.
// The root is taken first because v̂ itself can overflow.
fn debiased_ratio(m: vec4f, v: vec4f, beta1: Decay, beta2: Decay, eps: f32) -> vec4f {
    return m * beta1.debias / (sqrt(v) * beta2.root_debias + eps);
}

// 1 − eˣ for x ≤ 0. Near zero the subtraction would cancel, so this uses the series.
fn one_minus_exp(x: f32) -> f32 {
    var series = 1.0;
    for (var n = 10; n > 1; n--) {
        series = 1.0 + series * x * (1.0 / f32(n));
    }
    return select(1.0 - exp(max(x, -80.0)), -x * series, x > -1.0);
}

// The rule's state: that of four elements, and that of the whole tensor.
struct State {
    exp_avg: vec4f,
    exp_avg_sq: vec4f,
}

struct TensorState {
    unused: u32,
}

// Accessors of the caller's views. `load` and `store` move a thread's elements as they are stored;

// `get` and `set` convert one vec4 of them to and from the bits of f32.
// A view that this kernel does not have reads as zeros, and ignores writes.
alias StoredWeights = array<u32, 4>;

fn load_weights(tile: Tile, place: Place) -> StoredWeights {
    var words: StoredWeights;
    let first = tile.chunk.weights.offset + place.first;
    let part0 = from_vec4(view0[first / 4u + 0u]);
    words[0] = part0[0]; words[1] = part0[1]; words[2] = part0[2]; words[3] = part0[3]; 
    return words;
}

fn store_weights(tile: Tile, place: Place, words: StoredWeights) {
    let first = tile.chunk.weights.offset + place.first;
    view0[first / 4u + 0u] = to_vec4(vec4u(words[0], words[1], words[2], words[3]));
}

fn get_weights(tile: Tile, words: StoredWeights, v: u32) -> vec4u {
    return vec4u(words[4u * v], words[4u * v + 1u], words[4u * v + 2u], words[4u * v + 3u]);
}

fn set_weights(words: ptr<function, StoredWeights>, v: u32, bits: vec4u) {
    words[4u * v + 0u] = bits[0]; words[4u * v + 1u] = bits[1]; words[4u * v + 2u] = bits[2]; words[4u * v + 3u] = bits[3]; 
}

alias StoredGrad = StoredWeights; // so that a gather can store what it has loaded
fn load_grad(tile: Tile, place: Place) -> StoredGrad {
    var words: StoredGrad;
    let first = tile.chunk.grad.offset + place.first_grad;
    let part0 = from_vec4(view1[first / 4u + 0u]);
    words[0] = part0[0]; words[1] = part0[1]; words[2] = part0[2]; words[3] = part0[3]; 
    return words;
}

fn store_grad(tile: Tile, place: Place, words: StoredGrad) {}

fn get_grad(tile: Tile, words: StoredGrad, v: u32) -> vec4u {
    return vec4u(words[4u * v], words[4u * v + 1u], words[4u * v + 2u], words[4u * v + 3u]);
}

fn set_grad(words: ptr<function, StoredGrad>, v: u32, bits: vec4u) {
    words[4u * v + 0u] = bits[0]; words[4u * v + 1u] = bits[1]; words[4u * v + 2u] = bits[2]; words[4u * v + 3u] = bits[3]; 
}

alias StoredCopy = array<u32, 4>;

fn load_copy(tile: Tile, place: Place) -> StoredCopy { return StoredCopy(); }

fn store_copy(tile: Tile, place: Place, words: StoredCopy) {}

fn get_copy(tile: Tile, words: StoredCopy, v: u32) -> vec4u {
    return vec4u(words[4u * v], words[4u * v + 1u], words[4u * v + 2u], words[4u * v + 3u]);
}

fn set_copy(words: ptr<function, StoredCopy>, v: u32, bits: vec4u) {
    words[4u * v + 0u] = bits[0]; words[4u * v + 1u] = bits[1]; words[4u * v + 2u] = bits[2]; words[4u * v + 3u] = bits[3]; 
}

alias StoredAverage = array<u32, 4>;

fn load_average(tile: Tile, place: Place) -> StoredAverage { return StoredAverage(); }

fn store_average(tile: Tile, place: Place, words: StoredAverage) {}

fn get_average(tile: Tile, words: StoredAverage, v: u32) -> vec4u {
    return vec4u(words[4u * v], words[4u * v + 1u], words[4u * v + 2u], words[4u * v + 3u]);
}

fn set_average(words: ptr<function, StoredAverage>, v: u32, bits: vec4u) {
    words[4u * v + 0u] = bits[0]; words[4u * v + 1u] = bits[1]; words[4u * v + 2u] = bits[2]; words[4u * v + 3u] = bits[3]; 
}

fn read_selection(rows: RowLayout, index: u32) -> u32 {
    var value = 0u;
    return value;
}

fn read_count(rows: RowLayout, index: u32) -> u32 {
    var value = 0u;
    return value;
}

fn read_column_lr(at: vec4u) -> vec4f {
    return vec4f(1.0);
}

// Accessors of the rule's state. Each moment is a plane of f32, or of q8 codes;

// the scales of a q8 block lie side by side.
struct StoredState {
    exp_avg: array<u32, 4>,
    exp_avg_sq: array<u32, 4>,
    scales: array<u32, 1>,
}

// The new state as f32, and the gradients that it came from.
struct NextState {
    exp_avg: Values,
    exp_avg_sq: Values,
    step_grads: Values,
}

fn load_moment0(tile: Tile, place: Place) -> array<u32, 4> {
    var words: array<u32, 4>;
    let first = 0u * tile.params.plane_len + tile.chunk.state + place.first;
    let part0 = from_vec4(floats[first / 4u + 0u]);
    words[0] = part0[0]; words[1] = part0[1]; words[2] = part0[2]; words[3] = part0[3]; 
    return words;
}

fn store_moment0(tile: Tile, place: Place, words: array<u32, 4>) {
    let first = 0u * tile.params.plane_len + tile.chunk.state + place.first;
    floats[first / 4u + 0u] = to_vec4(vec4u(words[0], words[1], words[2], words[3]));
}

fn load_moment1(tile: Tile, place: Place) -> array<u32, 4> {
    var words: array<u32, 4>;
    let first = 1u * tile.params.plane_len + tile.chunk.state + place.first;
    let part0 = from_vec4(floats[first / 4u + 0u]);
    words[0] = part0[0]; words[1] = part0[1]; words[2] = part0[2]; words[3] = part0[3]; 
    return words;
}

fn store_moment1(tile: Tile, place: Place, words: array<u32, 4>) {
    let first = 1u * tile.params.plane_len + tile.chunk.state + place.first;
    floats[first / 4u + 0u] = to_vec4(vec4u(words[0], words[1], words[2], words[3]));
}

fn load_state(tile: Tile, place: Place) -> StoredState {
    var stored: StoredState;
    stored.exp_avg = load_moment0(tile, place);
    stored.exp_avg_sq = load_moment1(tile, place);
    return stored;
}

// `p` is where a second set of weights starts.
fn get_state(stored: StoredState, v: u32, p: vec4f) -> State {
    var state: State;
    let bits0 = vec4u(stored.exp_avg[4u * v], stored.exp_avg[4u * v + 1u], stored.exp_avg[4u * v + 2u], stored.exp_avg[4u * v + 3u]);
    state.exp_avg = bitcast<vec4f>(bits0);
    let bits1 = vec4u(stored.exp_avg_sq[4u * v], stored.exp_avg_sq[4u * v + 1u], stored.exp_avg_sq[4u * v + 2u], stored.exp_avg_sq[4u * v + 3u]);
    state.exp_avg_sq = bitcast<vec4f>(bits1);
    return state;
}

fn set_state(next: ptr<function, NextState>, v: u32, state: State, grad: vec4u) {
    next.exp_avg[v] = bitcast<vec4u>(state.exp_avg);
    next.exp_avg_sq[v] = bitcast<vec4u>(state.exp_avg_sq);
    next.step_grads[v] = grad;
}

fn store_state(tile: Tile, place: Place, stored: StoredState, next: NextState, rng: Rng) {
    store_moment0(tile, place, array(next.exp_avg[0][0], next.exp_avg[0][1], next.exp_avg[0][2], next.exp_avg[0][3], ));
    store_moment1(tile, place, array(next.exp_avg_sq[0][0], next.exp_avg_sq[0][1], next.exp_avg_sq[0][2], next.exp_avg_sq[0][3], ));
}

@group(0) @binding(0) var<uniform> params_at: vec4u;
@group(0) @binding(1) var<storage, read> table: array<u32>;
@group(0) @binding(2) var<storage, read_write> floats: array<Vec4>;
@group(0) @binding(3) var<storage, read_write> view0: array<Vec4>;
@group(0) @binding(4) var<storage, read_write> view1: array<Vec4>;

const THREADS = 256u;
const CLIP = 0u;
const CLIP_VALUE = 3u;
const SELECT_ALL = 0u;
const VECS = 1u;
const ROUNDS = 2u;
const SELECTION = 0u;
const VECTORIZED = true;
const STRADDLES = false;
const ALIGNED_COLUMNS = false;
const BF16_WEIGHTS = false;
const HAS_COPY = false;
const HAS_AVERAGE = false;
const HAS_COLUMN_LR = false;
const HAS_ROW_STATE = false;
const HAS_COLUMN_STATE = false;
const ZEROES_GRAD = false;
const APPLIES_DECAY = false;

struct DispatchParams {
    items: u32,
    count: u32,
    flags: u32,
    plane_len: u32,
    ones: u32,
}
const DISPATCH_PARAMS_WORDS = 5u;

fn load_dispatch_params(at: u32) -> DispatchParams {
    var record: DispatchParams;
    record.items = table[at + 0u];
    record.count = table[at + 1u];
    record.flags = table[at + 2u];
    record.plane_len = table[at + 3u];
    record.ones = table[at + 4u];
    return record;
}

struct StepParams {
    applies: bool,
    follows: bool,
    average_started: bool,
    zeroes_grad: bool,
    refreshes: bool,
    has_run: bool,
    applied: u32,
    sums_lines_again: bool,
    pairs_noise: bool,
    noise_key: u32,
    step: u32,
    prescale: f32,
    factor: f32,
    bound: f32,
    l2: f32,
    decoupled: f32,
    average_gain: f32,
    norm: f32,
    weight_norm: f32,
    mix: f32,
}
const STEP_PARAMS_WORDS = 20u;

fn load_step_params(at: u32) -> StepParams {
    var record: StepParams;
    record.applies = table[at + 0u] != 0u;
    record.follows = table[at + 1u] != 0u;
    record.average_started = table[at + 2u] != 0u;
    record.zeroes_grad = table[at + 3u] != 0u;
    record.refreshes = table[at + 4u] != 0u;
    record.has_run = table[at + 5u] != 0u;
    record.applied = table[at + 6u];
    record.sums_lines_again = table[at + 7u] != 0u;
    record.pairs_noise = table[at + 8u] != 0u;
    record.noise_key = table[at + 9u];
    record.step = table[at + 10u];
    record.prescale = bitcast<f32>(table[at + 11u]);
    record.factor = bitcast<f32>(table[at + 12u]);
    record.bound = bitcast<f32>(table[at + 13u]);
    record.l2 = bitcast<f32>(table[at + 14u]);
    record.decoupled = bitcast<f32>(table[at + 15u]);
    record.average_gain = bitcast<f32>(table[at + 16u]);
    record.norm = bitcast<f32>(table[at + 17u]);
    record.weight_norm = bitcast<f32>(table[at + 18u]);
    record.mix = bitcast<f32>(table[at + 19u]);
    return record;
}

struct Chunk {
    len: u32,
    first_tile: u32,
    first: u32,
    state: u32,
    group: u32,
    step_params: u32,
    partials: u32,
    row_layout: u32,
    line_layout: u32,
    column_rates: u32,
    weights: Location,
    grad: Location,
    copy: Location,
    average: Location,
}
const CHUNK_WORDS = 18u;

fn load_chunk(at: u32) -> Chunk {
    var record: Chunk;
    record.len = table[at + 0u];
    record.first_tile = table[at + 1u];
    record.first = table[at + 2u];
    record.state = table[at + 3u];
    record.group = table[at + 4u];
    record.step_params = table[at + 5u];
    record.partials = table[at + 6u];
    record.row_layout = table[at + 7u];
    record.line_layout = table[at + 8u];
    record.column_rates = table[at + 9u];
    record.weights.binding = table[at + 10u];
    record.weights.offset = table[at + 11u];
    record.grad.binding = table[at + 12u];
    record.grad.offset = table[at + 13u];
    record.copy.binding = table[at + 14u];
    record.copy.offset = table[at + 15u];
    record.average.binding = table[at + 16u];
    record.average.offset = table[at + 17u];
    return record;
}

struct RowLayout {
    columns: u32,
    first_row: u32,
    rows: u32,
    first_entry: u32,
    entries: u32,
    capacity: u32,
    row_tiles: u32,
    column_tiles: u32,
    tile_columns: u32,
    log_threads_per_row: u32,
    old_state: u32,
    old_plane_len: u32,
    selection: Location,
    count: Location,
}
const ROW_LAYOUT_WORDS = 16u;

struct LineLayout {
    rows: u32,
    rows_per_matrix: u32,
    columns: u32,
    first_row: u32,
    first_column: u32,
    first_band: u32,
    band_height: u32,
    bands_per_matrix: u32,
    threads_per_row: u32,
    row_partials: u32,
    column_partials: u32,
    targets: u32,
    row_values: u32,
    column_values: u32,
    row_means: u32,
}
const LINE_LAYOUT_WORDS = 15u;

fn load_line_layout(at: u32) -> LineLayout {
    var record: LineLayout;
    record.rows = table[at + 0u];
    record.rows_per_matrix = table[at + 1u];
    record.columns = table[at + 2u];
    record.first_row = table[at + 3u];
    record.first_column = table[at + 4u];
    record.first_band = table[at + 5u];
    record.band_height = table[at + 6u];
    record.bands_per_matrix = table[at + 7u];
    record.threads_per_row = table[at + 8u];
    record.row_partials = table[at + 9u];
    record.column_partials = table[at + 10u];
    record.targets = table[at + 11u];
    record.row_values = table[at + 12u];
    record.column_values = table[at + 13u];
    record.row_means = table[at + 14u];
    return record;
}

struct ColumnRates {
    at: u32,
    columns: u32,
    first_column: u32,
}
const COLUMN_RATES_WORDS = 3u;

fn load_column_rates(at: u32) -> ColumnRates {
    var record: ColumnRates;
    record.at = table[at + 0u];
    record.columns = table[at + 1u];
    record.first_column = table[at + 2u];
    return record;
}

struct Hyper {
    beta1: Decay,
    beta2: Decay,
    eps: f32,
    t: f32,
    lr: f32,
    len: f32,
}
const HYPER_WORDS = 14u;

fn load_hyper(at: u32) -> Hyper {
    var record: Hyper;
    record.beta1.keep = bitcast<f32>(table[at + 0u]);
    record.beta1.gain = bitcast<f32>(table[at + 1u]);
    record.beta1.log = bitcast<f32>(table[at + 2u]);
    record.beta1.debias = bitcast<f32>(table[at + 3u]);
    record.beta1.root_debias = bitcast<f32>(table[at + 4u]);
    record.beta2.keep = bitcast<f32>(table[at + 5u]);
    record.beta2.gain = bitcast<f32>(table[at + 6u]);
    record.beta2.log = bitcast<f32>(table[at + 7u]);
    record.beta2.debias = bitcast<f32>(table[at + 8u]);
    record.beta2.root_debias = bitcast<f32>(table[at + 9u]);
    record.eps = bitcast<f32>(table[at + 10u]);
    record.t = bitcast<f32>(table[at + 11u]);
    record.lr = bitcast<f32>(table[at + 12u]);
    record.len = bitcast<f32>(table[at + 13u]);
    return record;
}

struct Decay {
    keep: f32,
    gain: f32,
    log: f32,
    debias: f32,
    root_debias: f32,
}
const DECAY_WORDS = 5u;

struct Location {
    binding: u32,
    offset: u32,
}
const LOCATION_WORDS = 2u;
