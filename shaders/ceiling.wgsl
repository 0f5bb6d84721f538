// The benchmark's ceiling: an optimizer's memory traffic with none of its arithmetic.
// It reads `source`, and reads and writes each of the `streams` targets, all of one length.

alias Vector = {{ vector }};
const THREADS = {{ threads }}u;
const ROUNDS = {{ rounds }}u;

@group(0) @binding(0) var<storage, read_write> source: array<Vector>;
{% for i in range(streams or 1) %}
@group(0) @binding({{ i + 1 }}) var<storage, read_write> target{{ i }}: array<Vector>;
{% endfor %}

// All loads come before the first store, so that they are in flight together.
fn transfer(at: u32) -> Vector {
    let value = source[at];
{% for i in range(streams) %}
    let old{{ i }} = target{{ i }}[at];
{% endfor %}
{% for i in range(streams) %}
    target{{ i }}[at] = old{{ i }} ^ value;
{% endfor %}
    return value;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let first = (id.y * grid.x + id.x) * THREADS * ROUNDS;
    let end = min(first + THREADS * ROUNDS, arrayLength(&source));
    var seen: Vector;
{% if rounds > 1 %}
    for (var at = first + thread; at < end; at += THREADS) {
        seen ^= transfer(at);
    }
{% else %}
    if first + thread < end {
        seen = transfer(first + thread);
    }
{% endif %}
{% if streams == 0 %}
    // A pass that only reads needs an effect that depends on every word, or its loads are dropped.
    if any(seen == Vector({{ mark }})) {
        target0[0] = Vector({{ mark }});
    }
{% endif %}
}
