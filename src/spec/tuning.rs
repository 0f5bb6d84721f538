//! Kernel sizes.

use super::error::{Error, Result};

/// How work is shared out among threads and dispatches. Results agree within
/// rounding under every tuning; only speed differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    /// Threads in a workgroup: a power of two. The device's limit caps it.
    pub threads: u32,
    /// The fewest neighbouring elements that a thread loads at once: 4, 8 or 16.
    pub block: u32,
    /// Whether to move them as 64-bit words, on a device that has `SHADER_INT64`.
    pub long_words: bool,
    /// Whether neighbouring threads stay on neighbouring f32 values even beside a 16-bit view or
    /// `q8` state. If not, a thread takes enough elements to fill 16 bytes of everything.
    pub coalesce: bool,
    /// How many times each thread of the update pass loads, steps and stores its elements.
    pub update_rounds: u32,
    /// The same for the pass that measures the gradients.
    pub measure_rounds: u32,
    /// The most bindings of the caller's buffers in one dispatch, from 4 to 255.
    pub max_slots: u32,
    /// The same where they can go in one binding array, up to 255. With 0, arrays are not used.
    pub max_array_slots: u32,
    /// With no array, a dispatch takes in further buffers only while it has fewer elements than this.
    pub gather_below: u64,
}

impl Tuning {
    /// For a GPU: many threads on neighbouring addresses, and few dispatches.
    pub const HARDWARE: Self = Self {
        threads: 256,
        block: 4,
        long_words: false,
        coalesce: true,
        update_rounds: 2,
        measure_rounds: 16,
        max_slots: 24,
        max_array_slots: 255,
        gather_below: u64::MAX,
    };

    /// For a software adapter, which pays for each thread's set-up, each word and every branch.
    pub const SOFTWARE: Self = Self {
        threads: 8,
        block: 4,
        long_words: true,
        coalesce: false,
        update_rounds: 256,
        measure_rounds: 256,
        max_slots: 8,
        max_array_slots: 255,
        gather_below: 1 << 16,
    };

    /// Checks that every field is within its range.
    pub fn validate(&self) -> Result<()> {
        let rounds = |name, value| (name, value, (1..=256).contains(&value), "from 1 to 256");
        let checks = [
            ("threads", self.threads, self.threads.is_power_of_two(), "a power of two"),
            ("block", self.block, [4, 8, 16].contains(&self.block), "4, 8 or 16"),
            rounds("update_rounds", self.update_rounds),
            rounds("measure_rounds", self.measure_rounds),
            ("max_slots", self.max_slots, (4..=255).contains(&self.max_slots), "from 4 to 255"),
            ("max_array_slots", self.max_array_slots, self.max_array_slots <= 255, "at most 255"),
        ];
        match checks.into_iter().find(|(_, _, inside, _)| !inside) {
            Some((name, value, _, range)) => {
                Err(Error::OutOfRange { name, value: value.into(), range })
            }
            None => Ok(()),
        }
    }
}
