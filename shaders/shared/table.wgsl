// The table of one `Bindings`, which src/bindings/table.rs lays out. It holds
// several kinds of record as plain rows, so that it takes one storage binding.

// Where a dispatch finds its work in the table.
struct Launch {
    first: u32,        // word of the first tile; for a small kernel, row of its `Brief`
    count: u32,        // of tiles
    plane_rows: u32,   // update: rows from one moment of the state to the next
}

@group(0) @binding(0) var<uniform> launch: Launch;
@group(0) @binding(1) var<storage, {{ table_access }}> table: array<vec4u>;

// An entry is the record of one bound tensor. The host writes its first row.
const ENTRY_SUMS = 1u;       // the squares of its gradient
const ENTRY_GRADIENT = 2u;   // two factors, a sign bit, a bound
const ENTRY_RATES = 3u;      // lr, L2 decay, decoupled decay, the moving average's gain
const ENTRY_MODE = 4u;       // the flags below, the noise key, the step count, paired noise
const ENTRY_CONSTANTS = 5u;  // one row for each constant of the rule
const ENTRY_ROWS = {{ entry_rows }}u;
const_assert ENTRY_ROWS == ENTRY_CONSTANTS + {{ constants | length }}u;

const APPLIES = 1u;
const AVERAGE_STARTED = 2u;
const ZERO_GRAD = 4u;

const THREADS = {{ threads }}u;

// Grids have two dimensions, because devices limit the length of each.
fn flat_index(id: vec3u, grid: vec3u) -> u32 {
    return id.y * grid.x + id.x;
}
