// The caller's buffers. Each binding is a slot, and each role (weights, grad,
// copy, average) of a piece lies in one of them.
//
// A wide dispatch has only aligned, whole blocks, and moves a row at once.
// A narrow one takes any offset and length, and moves a word at a time.

#include "shared/rows.wgsl"

#for slot in range(slots)
@group(0) @binding({{ first_slot + slot }}) var<storage, read_write> slot{{ slot }}: array<{{ "Row" if wide else "u32" }}>;
#endfor

#if not wide
// Which bits of a row belong to a piece that ends `halves` half-words after the row's start.
fn live_bits(halves: i32) -> vec4u {
    let left = vec4i(halves) - vec4i(0, 2, 4, 6);
    return select(select(vec4u(0u), vec4u(0xffffu), left == vec4i(1)), vec4u(0xffffffffu), left > vec4i(1));
}
#endif

#for role in roles
#set rows = quads if role.dtype == "f32" else quads // 2
#set halves = 2 if role.dtype == "f32" else 1
#set slot_of_piece = "(piece.slots >> %du) & 0xffu" | format(8 * role.index)

// Past the end of the piece, a row reads as zeros.
fn read_{{ role.name }}(piece: Piece, row: u32) -> vec4u {
    var words: vec4u;
#if wide
    let at = piece.offsets[{{ role.index }}] + row;
#else
    let last = (piece.len * {{ halves }}u - 1u) / 2u;
    let at = piece.offsets[{{ role.index }}] + min(4u * row + vec4u(0u, 1u, 2u, 3u), vec4u(last));
#endif
    switch {{ slot_of_piece if role.slots | length > 1 else "0u" }} {
#for slot in role.slots
        {{ "default" if loop.last else "case %du" | format(slot) }} {
#if wide
            words = words_of(slot{{ slot }}[at]);
#else
            words = vec4u(slot{{ slot }}[at.x], slot{{ slot }}[at.y], slot{{ slot }}[at.z], slot{{ slot }}[at.w]);
#endif
        }
#endfor
    }
#if not wide
    words &= live_bits(i32(piece.len * {{ halves }}u) - i32(8u * row));
#endif
    return words;
}

// Past the end of the piece, nothing changes.
fn write_{{ role.name }}(piece: Piece, row: u32, words: vec4u) {
    let at = piece.offsets[{{ role.index }}] + {{ "row" if wide else "4u * row" }};
#if not wide
    let live = live_bits(i32(piece.len * {{ halves }}u) - i32(8u * row));
#endif
    switch {{ slot_of_piece if role.slots | length > 1 else "0u" }} {
#for slot in role.slots
        {{ "default" if loop.last else "case %du" | format(slot) }} {
#if wide
            slot{{ slot }}[at] = row_of(words);
#else
#for i in range(4)
            if live[{{ i }}] == 0xffffffffu { slot{{ slot }}[at + {{ i }}u] = words[{{ i }}]; }
#if halves == 1
            if live[{{ i }}] == 0xffffu { slot{{ slot }}[at + {{ i }}u] = insertBits(slot{{ slot }}[at + {{ i }}u], words[{{ i }}], 0u, 16u); }
#endif
#endfor
#endif
        }
#endfor
    }
}

fn load_{{ role.name }}(piece: Piece, block: u32) -> Block {
#for r in range(rows)
    let row{{ r }} = read_{{ role.name }}(piece, block * {{ rows }}u + {{ r }}u);
#endfor
    return Block(
#for r in range(rows)
#if role.dtype == "f32"
        row{{ r }},
#else
        widen_{{ role.dtype }}(row{{ r }}.xy), widen_{{ role.dtype }}(row{{ r }}.zw),
#endif
#endfor
    );
}

fn store_{{ role.name }}(piece: Piece, block: u32, values: Block) {
#for r in range(rows)
#if role.dtype == "f32"
    write_{{ role.name }}(piece, block * {{ rows }}u + {{ r }}u, values[{{ r }}]);
#else
    let row{{ r }} = vec4u(pack_{{ role.dtype }}(values[{{ 2 * r }}]), pack_{{ role.dtype }}(values[{{ 2 * r + 1 }}]));
    write_{{ role.name }}(piece, block * {{ rows }}u + {{ r }}u, row{{ r }});
#endif
#endfor
}
#endfor
