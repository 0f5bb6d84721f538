// A character model. The embeddings of the last CONTEXT symbols are summed,
// go through tanh, and a linear layer gives the logits of the next symbol.

override BF16: bool;

const WIDTH = 32u;  // symbols in the alphabet, and hidden units
const CONTEXT = 3u;
const BATCH = 64u;
// Where each tensor starts, after the embeddings, among the weights and among the gradients.
const HEAD = CONTEXT * WIDTH * WIDTH;
const BIAS = HEAD + WIDTH * WIDTH;

// What the backward pass needs of one example.
struct Example {
    position: u32,
    hidden: array<f32, WIDTH>,
    d_logits: array<f32, WIDTH>,
    d_embedding: array<f32, WIDTH>,
}

struct Tape {
    batches: u32,
    examples: array<Example, BATCH>,
}

@group(0) @binding(0) var<storage, read> text: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<u32>;
@group(0) @binding(2) var<storage, read_write> tape: Tape;
@group(0) @binding(3) var<storage, read_write> grads: array<f32>;
@group(0) @binding(4) var<storage, read_write> losses: array<f32>;
@group(0) @binding(5) var<uniform> loss_scale: f32;

var<workgroup> hidden: array<f32, WIDTH>;
var<workgroup> odds: array<f32, WIDTH>;
var<workgroup> d_logits: array<f32, WIDTH>;

fn weight(index: u32) -> f32 {
    if BF16 {
        return bitcast<f32>(weights[index / 2u] >> (index % 2u * 16u) << 16u);
    }
    return bitcast<f32>(weights[index]);
}

// The chance that `symbol` follows the context at `position`. Each thread is one symbol and one unit.
fn predict(position: u32, symbol: u32) -> f32 {
    var embedding = 0.0;
    for (var k = 0u; k < CONTEXT; k++) {
        embedding += weight((k * WIDTH + u32(text[position + k])) * WIDTH + symbol);
    }
    hidden[symbol] = tanh(clamp(embedding, -10.0, 10.0));
    workgroupBarrier();
    var logit = weight(BIAS + symbol);
    for (var unit = 0u; unit < WIDTH; unit++) {
        logit += weight(HEAD + symbol * WIDTH + unit) * hidden[unit];
    }
    odds[symbol] = exp(logit);
    workgroupBarrier();
    var total = 0.0;
    for (var other = 0u; other < WIDTH; other++) {
        total += odds[other];
    }
    return odds[symbol] / total;
}

// One workgroup for each example of a batch, which a Weyl sequence spreads over the text.
@compute @workgroup_size(WIDTH)
fn forward(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) i: u32) {
    let position = (tape.batches * BATCH + id.x) * 7919u % (arrayLength(&text) - CONTEXT);
    let chance = predict(position, i);
    d_logits[i] = (chance - f32(i == u32(text[position + CONTEXT]))) * loss_scale / f32(BATCH);
    workgroupBarrier();
    var d_hidden = 0.0;
    for (var symbol = 0u; symbol < WIDTH; symbol++) {
        d_hidden += weight(HEAD + symbol * WIDTH + i) * d_logits[symbol];
    }
    tape.examples[id.x].hidden[i] = hidden[i];
    tape.examples[id.x].d_logits[i] = d_logits[i];
    tape.examples[id.x].d_embedding[i] = d_hidden * (1.0 - hidden[i] * hidden[i]);
    if i == 0u {
        tape.examples[id.x].position = position;
    }
}

// One workgroup for each table of embeddings, for each row of the head, and for the bias.
@compute @workgroup_size(WIDTH)
fn backward(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) i: u32) {
    var sum = 0.0;
    if id.x < CONTEXT {
        let column = id.x * WIDTH * WIDTH + i;
        for (var symbol = 0u; symbol < WIDTH; symbol++) {
            grads[column + symbol * WIDTH] = 0.0;
        }
        for (var e = 0u; e < BATCH; e++) {
            let symbol = u32(text[tape.examples[e].position + id.x]);
            grads[column + symbol * WIDTH] += tape.examples[e].d_embedding[i];
        }
    } else if id.x < CONTEXT + WIDTH {
        let symbol = id.x - CONTEXT;
        for (var e = 0u; e < BATCH; e++) {
            sum += tape.examples[e].d_logits[symbol] * tape.examples[e].hidden[i];
        }
        grads[HEAD + symbol * WIDTH + i] = sum;
    } else {
        for (var e = 0u; e < BATCH; e++) {
            sum += tape.examples[e].d_logits[i];
        }
        grads[BIAS + i] = sum;
    }
    if id.x == 0u && i == 0u {
        tape.batches++;
    }
}

// One workgroup for each position of the text.
@compute @workgroup_size(WIDTH)
fn evaluate(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) i: u32) {
    let chance = predict(id.x, i);
    if i == u32(text[id.x + CONTEXT]) {
        losses[id.x] = -log(chance);
    }
}
