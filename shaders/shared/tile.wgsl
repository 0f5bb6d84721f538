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
