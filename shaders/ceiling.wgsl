// The benchmark's ceiling: an optimizer's traffic with none of its arithmetic.
// It reads `source`, and reads and writes PLANES planes of the same length.
// The host says what a `Row` of 16 bytes is.

override THREADS: u32;
override ROUNDS: u32;
override PLANES: u32;

@group(0) @binding(0) var<storage, read> source: array<Row>;
@group(0) @binding(1) var<storage, read_write> planes: array<Row>;

fn shuttle(at: u32, rows: u32) -> Row {
    let g = source[at];
    var a: Row;
    var b: Row;
    var c: Row;
    var d: Row;
    if PLANES > 0u { a = planes[at]; }
    if PLANES > 1u { b = planes[at + rows]; }
    if PLANES > 2u { c = planes[at + 2u * rows]; }
    if PLANES > 3u { d = planes[at + 3u * rows]; }
    if PLANES > 0u { planes[at] = a + g; }
    if PLANES > 1u { planes[at + rows] = b + g; }
    if PLANES > 2u { planes[at + 2u * rows] = c + g; }
    if PLANES > 3u { planes[at + 3u * rows] = d + g; }
    return g;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let rows = arrayLength(&source);
    let first = (id.y * grid.x + id.x) * THREADS * ROUNDS;
    let end = min(first + THREADS * ROUNDS, rows);
    var seen: Row;
    if ROUNDS > 1u {
        for (var at = first + thread; at < end; at += THREADS) {
            seen ^= shuttle(at, rows);
        }
    } else if first + thread < end {
        seen = shuttle(first + thread, rows);
    }
    // A pass that only reads needs an effect that could depend on its loads.
    if PLANES == 0u && all(seen == Row(12345)) {
        planes[0] = seen;
    }
}
