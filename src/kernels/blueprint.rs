//! Everything about an optimizer's kernels that is fixed when it is built.

use wgpu::ShaderRuntimeChecks;

use super::{Kernel, Pass};
use crate::error::require_limit;
use crate::options::Options;
use crate::plan::Geometry;
use crate::rules::Form;
use crate::state::{BLOCK, Codec};
use crate::view::ByRole;
use crate::{Dtype, Result, StateFormat, Tuning};

/// The small kernels bind the table, the status, the counters and the settings.
const CONTROL_BINDINGS: u64 = 4;
/// Fewer would leave each thread a loop longer than some drivers finish.
const LEAST_CONTROL_THREADS: u32 = 32;

#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    pub form: Form,
    pub codec: Codec,
    /// Only the choices count here; the numbers reach the GPU with each step.
    pub options: Options,
    pub tuning: Tuning,
    pub limits: wgpu::Limits,
    pub trusted_shaders: bool,
    /// Whether the rule is known to need none of naga's checks: it is built in, or trusted.
    pub knows_rule: bool,
}

impl Blueprint {
    /// Refuses limits under which no step could run.
    pub fn check(&self) -> Result<()> {
        self.require_bindings(CONTROL_BINDINGS)?;
        self.check_roles(2 + usize::from(self.options.average_decay.is_some()))?;
        let least = Geometry::least_window_bytes(self.alignment());
        require_limit("max_storage_buffer_binding_size", least, self.window_bytes())?;
        require_limit("max_buffer_size", least, self.limits.max_buffer_size)?;
        require_limit("max_compute_invocations_per_workgroup", 1, self.max_threads().into())?;
        require_limit("max_compute_workgroups_per_dimension", 1, self.grid_side())
    }

    /// Refuses a tensor with more views than a dispatch can bind.
    pub fn check_roles(&self, roles: usize) -> Result<()> {
        self.require_bindings((self.own_bindings(Pass::Update) + roles) as u64)
    }

    fn require_bindings(&self, needed: u64) -> Result<()> {
        require_limit("max_storage_buffers_per_shader_stage", needed, self.storage_bindings())
    }

    pub fn geometry(&self, pass: Pass, dtypes: &ByRole<Dtype>) -> Geometry {
        let (block, array_slots) = (self.block(pass, dtypes), self.array_slots() as usize);
        let spare_bindings = self.storage_bindings() as usize - self.own_bindings(pass);
        Geometry {
            block,
            tile: block * u64::from(self.pass_threads() * self.rounds(pass)),
            max_tiles: self.grid_side().pow(2),
            max_windows: spare_bindings.min(self.tuning.max_slots as usize).max(array_slots),
            max_window_bytes: self.window_bytes(),
            alignment: self.alignment(),
            gather_below: if array_slots > 0 { u64::MAX } else { self.tuning.gather_below },
        }
    }

    /// The length of the binding array, or 0 if there is none.
    pub fn array_slots(&self) -> u32 {
        let most = self.limits.max_binding_array_elements_per_shader_stage;
        if self.knows_rule { self.tuning.max_array_slots.min(most) } else { 0 }
    }

    /// What naga adds to a kernel. Its loop counters cost 7% in software. With a binding array
    /// its clamps are wrong on some drivers: they hold every index to the array's length.
    pub fn checks(&self, kernel: &Kernel) -> ShaderRuntimeChecks {
        if self.trusted_shaders || kernel.has_array() {
            return ShaderRuntimeChecks::unchecked();
        }
        ShaderRuntimeChecks {
            force_loop_bounding: !self.knows_rule,
            ..ShaderRuntimeChecks::checked()
        }
    }

    /// The elements that a thread takes at a time. They fill whole 16-byte rows of everything a pass touches.
    pub fn block(&self, pass: Pass, dtypes: &ByRole<Dtype>) -> u64 {
        let filling = dtypes.iter().flatten().map(|dtype| 16 / dtype.size());
        match (pass, self.codec.format) {
            (Pass::Update, StateFormat::Q8) => BLOCK as u64,
            _ => filling.fold(self.tuning.block.into(), u64::max),
        }
    }

    pub fn rounds(&self, pass: Pass) -> u32 {
        match pass {
            Pass::Measure => self.tuning.measure_rounds,
            Pass::Update => self.tuning.update_rounds,
        }
    }

    pub fn threads(&self, kernel: &Kernel) -> u32 {
        match kernel {
            Kernel::Pass(_) => self.pass_threads(),
            _ => {
                1 << self.tuning.threads.max(LEAST_CONTROL_THREADS).min(self.max_threads()).ilog2()
            }
        }
    }

    fn pass_threads(&self) -> u32 {
        1 << self.tuning.threads.min(self.max_threads()).ilog2()
    }

    fn max_threads(&self) -> u32 {
        let limits = &self.limits;
        // Each thread has one row of sums in workgroup memory.
        let by_memory = limits.max_compute_workgroup_storage_size / 16;
        limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x)
            .min(by_memory)
    }

    /// A grid of at least `workgroups`.
    pub fn grid(&self, workgroups: u64) -> Result<[u32; 2]> {
        let rows = workgroups.div_ceil(self.grid_side()).max(1);
        let side = (workgroups as f64).sqrt().ceil() as u64;
        require_limit("max_compute_workgroups_per_dimension", side, self.grid_side())?;
        Ok([workgroups.div_ceil(rows) as u32, rows as u32])
    }

    /// Capped so that a workgroup's flat index fits 32 bits.
    fn grid_side(&self) -> u64 {
        self.limits.max_compute_workgroups_per_dimension.min(65535).into()
    }

    /// Rows of the table for each bound tensor.
    pub fn entry_rows(&self) -> usize {
        5 + self.form.constants.len()
    }

    /// The largest buffer of state.
    pub fn shard_bytes(&self) -> u64 {
        self.window_bytes().min(self.limits.max_buffer_size)
    }

    /// Capped so that a count of half-words fits an `i32`.
    fn window_bytes(&self) -> u64 {
        self.limits.max_storage_buffer_binding_size.min(1 << 31)
    }

    fn alignment(&self) -> u64 {
        u64::from(self.limits.min_storage_buffer_offset_alignment).next_power_of_two().max(16)
    }

    /// Metal counts the one uniform binding with the storage bindings.
    fn storage_bindings(&self) -> u64 {
        let all = self.limits.max_buffers_and_acceleration_structures_per_shader_stage;
        self.limits.max_storage_buffers_per_shader_stage.min(all.saturating_sub(1)).into()
    }

    /// A pass's storage bindings besides the caller's buffers: the table, and the settings or the state.
    fn own_bindings(&self, pass: Pass) -> usize {
        1 + usize::from(pass == Pass::Measure) + self.state_bindings(pass)
    }

    pub fn state_bindings(&self, pass: Pass) -> usize {
        match pass {
            Pass::Measure => 0,
            Pass::Update if self.codec.format == StateFormat::Q8 => 2,
            Pass::Update => usize::from(!self.codec.codes.is_empty()),
        }
    }
}
