// A sum of squares that neither overflows nor underflows (Blue, 1978): small,
// ordinary and large values are summed apart, each kind at a scale of its own.
// The last lane counts what was not finite. Sums combine by plain addition.
alias Sums = vec4f;

const SMALL = 0u;
const ORDINARY = 1u;
const LARGE = 2u;
const NOT_FINITE = 3u;

// Small values are summed times 2^SPREAD, and large ones divided by it.
const SPREAD = 84;

var<workgroup> scratch: array<Sums, THREADS>;

// Thread 0 gets the total. The order is fixed, so runs repeat to the bit.
fn workgroup_total(thread: u32, own: Sums) -> Sums {
    var total = own;
#for half in halvings
    if thread >= {{ half }}u && thread < {{ 2 * half }}u {
        scratch[thread] = total;
    }
    workgroupBarrier();
    if thread < {{ half }}u {
        total += scratch[thread + {{ half }}u];
    }
#endfor
    return total;
}
