// The measure pass: reads each gradient once and leaves one `Sums` for each tile.

#include "formats/bits.wgsl"
#include "formats/half.wgsl"
#include "shared/table.wgsl"
#include "shared/settings.wgsl"
#include "shared/sums.wgsl"
#include "shared/tiles.wgsl"
#include "shared/slots.wgsl"

// Values between these bits, 2⁻⁴⁰ and 2⁴⁰, can be squared and summed as they are.
const ORDINARY_FROM = (127u - 40u) << 23u;
const ORDINARY_TO = (127u + 40u) << 23u;

struct Scan {
    squares: f32,
    peak: u32,
}

// One thread's share of a tile, with several loads in flight.
fn scan(tile: Tile, thread: u32, scale: f32) -> Scan {
    var squares = vec4f();
    var peak = vec4u();
    for (var block = tile.first_block + thread; block < tile.end_block; block += {{ unroll }}u * THREADS) {
#for u in range(unroll)
        let at{{ u }} = block + {{ u }}u * THREADS;
        let grad{{ u }} = load_grad(tile.piece, min(at{{ u }}, tile.end_block - 1u));
#endfor
        // Summed apart first, which keeps the running sum's chain of roundings short.
        var fresh = vec4f();
#for u in range(unroll)
#for q in range(quads)
        {
            let size = grad{{ u }}[{{ q }}] & vec4u(select(0u, MAGNITUDE, at{{ u }} < tile.end_block));
            let scaled = bitcast<vec4f>(size) * scale;
            peak = max(peak, size);
            fresh += scaled * scaled;
        }
#endfor
#endfor
        squares += fresh;
    }
    return Scan(squares.x + squares.y + squares.z + squares.w, largest(peak));
}

// Almost always one scan. A share whose peak is not ordinary is scanned again, scaled.
fn thread_sums(tile: Tile, thread: u32) -> Sums {
    var kind = ORDINARY;
    var found: Scan;
    loop {
        found = scan(tile, thread, bitcast<f32>((127 + SPREAD * (1 - i32(kind))) << 23u));
        let ordinary = found.peak == 0u || (found.peak >= ORDINARY_FROM && found.peak < ORDINARY_TO);
        if ordinary || kind != ORDINARY {
            break;
        }
        kind = select(SMALL, LARGE, found.peak >= ORDINARY_TO);
    }
    if found.peak >= INFINITY {
        return Sums(0.0, 0.0, 0.0, 1.0);
    }
    return select(Sums(), Sums(found.squares), vec4u(SMALL, ORDINARY, LARGE, NOT_FINITE) == vec4u(kind));
}

@compute @workgroup_size(THREADS)
fn measure(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = flat_index(id, grid);
    if index >= launch.count {
        return;
    }
    var tile = tile_at(index);
    if bool(settings.groups[tile.piece.group].frozen) {
        tile.end_block = 0u;
    }
    let total = workgroup_total(thread, thread_sums(tile, thread));
    if thread == 0u {
        table[tile.piece.first_partial + tile.index] = bitcast<vec4u>(total);
    }
}
