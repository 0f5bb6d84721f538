//! The kernel options: what is fixed for all of an optimizer's kernels, and the sizes that follow from it.

use super::rule::CompiledRule;
use super::variant::{Access, Pass, Variant};
use crate::program::span::{Role, Selection, StateKind};
use crate::program::state::codec::Codec;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Result, require_limit};
use crate::spec::limits::Limits;
use crate::spec::options::Options;
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;
use crate::spec::tuning::Tuning;

/// The small kernels bind the table, the status, the counters and the hyper-parameters.
const SMALL_KERNEL_BINDINGS: u64 = 4;
/// Mesa 22.3 ends a shader's loops after 65,535 iterations in all.
const LONGEST_LOOP: u64 = 60_000;

/// Capped so that a workgroup's flat index fits 32 bits.
fn grid_side(limits: &Limits) -> u64 {
    limits.max_compute_workgroups_per_dimension.min(65535).into()
}

#[derive(Clone, Debug)]
pub struct KernelOptions {
    /// Rules are only ever added, so their indices last.
    pub rules: Vec<CompiledRule>,
    /// Whether each is known to need none of naga's checks: it is built in, or trusted.
    known: Vec<bool>,
    /// Only the choices count here; the numbers reach the GPU with each step.
    pub options: Options,
    pub tuning: Tuning,
    pub limits: Limits,
    /// The device's own, which bound the table even where `limits` are set lower.
    pub device_limits: Limits,
    pub trusted_shaders: bool,
    /// Whether shaders may call `unpack2x16float`.
    pub builtin_f16: bool,
}

impl KernelOptions {
    /// Refuses limits under which no step could run.
    pub fn new(
        options: Options,
        tuning: Tuning,
        [limits, device_limits]: [Limits; 2],
        trusted_shaders: bool,
        builtin_f16: bool,
    ) -> Result<Self> {
        let (rules, known) = (vec![], vec![]);
        let new = Self {
            rules,
            known,
            options,
            tuning,
            limits,
            device_limits,
            trusted_shaders,
            builtin_f16,
        };
        new.require_bindings(SMALL_KERNEL_BINDINGS)?;
        // Enough for a block of every float role, each at the worst offset.
        let least = 4 * (new.alignment() + 4 + 4 * 16);
        require_limit("max_storage_buffer_binding_size", least, new.range_bytes())?;
        require_limit("max_buffer_size", least, limits.max_buffer_size)?;
        require_limit("max_compute_invocations_per_workgroup", 1, new.max_threads().into())?;
        require_limit("max_compute_workgroups_per_dimension", 1, grid_side(&limits))?;
        Ok(new)
    }

    /// The index of the compiled form of a rule, if there is one.
    pub fn find_rule(&self, rule: &impl Rule, rank: usize) -> Option<usize> {
        self.rules.iter().position(|compiled| compiled.serves(rule, rank))
    }

    /// Adds a rule, unless the limits leave its update kernel too few bindings.
    pub fn add_rule(&mut self, rule: CompiledRule) -> Result<usize> {
        let views = 2 + u64::from(self.options.average_decay.is_some());
        self.require_bindings(1 + Self::state_kinds(&rule.codec).count() as u64 + views)?;
        self.known.push(self.trusted_shaders || rule.is_built_in());
        self.rules.push(rule);
        Ok(self.rules.len() - 1)
    }

    pub fn knows(&self, rule: Option<usize>) -> bool {
        rule.is_none_or(|rule| self.known[rule])
    }

    pub fn rule_of(&self, variant: &Variant) -> Option<&CompiledRule> {
        variant.rule.map(|rule| &self.rules[rule])
    }

    pub fn has_state(&self, variant: &Variant, scope: Scope) -> bool {
        self.rule_of(variant).is_some_and(|rule| rule.signature.has(scope))
    }

    /// The codec of the state that a kernel binds.
    pub fn codec(&self, variant: &Variant) -> Option<&Codec> {
        self.rule_of(variant).filter(|_| variant.binds_state()).map(|rule| &rule.codec)
    }

    fn state_kinds(codec: &Codec) -> impl Iterator<Item = StateKind> {
        let kinds = [StateKind::Floats, StateKind::Codes, StateKind::Scales];
        kinds.into_iter().filter(|&kind| codec.width(kind) > 0)
    }

    /// The buffers of state that a kernel binds.
    pub fn bound_state(&self, variant: &Variant) -> impl Iterator<Item = StateKind> {
        let kinds = self.codec(variant).into_iter().flat_map(Self::state_kinds);
        kinds.filter(|&kind| kind != StateKind::Floats || variant.pass != Pass::GatherQ8)
    }

    pub fn binds_q8(&self, variant: &Variant) -> bool {
        self.codec(variant).is_some_and(Codec::is_q8)
    }

    pub fn writes_state(&self, variant: &Variant) -> bool {
        match variant.pass {
            Pass::Update => self.rule_of(variant).is_some_and(|rule| !rule.signature.reduces),
            pass => matches!(pass, Pass::Reduce | Pass::GatherQ8),
        }
    }

    pub fn writes(&self, variant: &Variant, role: Role) -> bool {
        let has_outputs = matches!(variant.pass, Pass::Update | Pass::Outputs);
        variant.dtype(role).is_some()
            && match role {
                Role::Weights => matches!(variant.pass, Pass::Update | Pass::SwitchMode),
                Role::Grad => variant.pass == Pass::Gather || self.zeroes_grad(variant),
                Role::Copy | Role::Average => has_outputs,
                Role::Selection | Role::Count => false,
            }
    }

    pub fn zeroes_grad(&self, variant: &Variant) -> bool {
        self.options.zero_grads
            && matches!(variant.pass, Pass::Update | Pass::Outputs)
            && variant.selection == Selection::All
            && variant.dtype(Role::Grad).is_some()
    }

    /// Whether four threads share each `q8` block, so that their f32 stores lie side by side.
    pub fn in_lockstep(&self, variant: &Variant) -> bool {
        let stores_f32 =
            |role| self.writes(variant, role) && variant.dtype(role) == Some(Dtype::F32);
        let stores_f32 = Role::ALL.into_iter().any(stores_f32)
            || self.bound_state(variant).any(|kind| kind == StateKind::Floats);
        self.tuning.coalesce
            && stores_f32
            && self.binds_q8(variant)
            && self.writes_state(variant)
            && (variant.pass, variant.selection, variant.vectorized)
                == (Pass::Update, Selection::All, true)
            && self.stream_threads() >= 4
    }

    /// The elements that a thread takes at a time.
    pub fn width(&self, variant: &Variant) -> u64 {
        if self.binds_q8(variant) && self.writes_state(variant) {
            return if self.in_lockstep(variant) { 4 } else { 16 };
        }
        if variant.by_rows() {
            return 4;
        }
        let views = Role::each(&variant.dtypes).map(|(_, dtype)| dtype.size());
        let moments =
            self.codec(variant).into_iter().flat_map(|codec| &codec.planes[..codec.moments]);
        let filling = views.chain(moments.map(|plane| plane.width / 16)).map(|size| 16 / size);
        let filling = if self.tuning.coalesce { filling.min() } else { filling.max() };
        filling.unwrap_or(4).max(self.tuning.block.into())
    }

    /// A flat chunk starts at a multiple of this many elements, and a vectorized one has whole ones.
    pub fn unit(&self, variant: &Variant) -> u64 {
        if self.binds_q8(variant) { 16 } else { self.width(variant) }
    }

    pub fn rounds(&self, variant: &Variant) -> u64 {
        match variant.pass {
            Pass::Measure | Pass::Reduce => self.tuning.measure_rounds.into(),
            _ => self.tuning.update_rounds.into(),
        }
    }

    /// The elements that a workgroup covers in a flat walk.
    pub fn tile(&self, variant: &Variant) -> u64 {
        self.width(variant) * u64::from(self.stream_threads()) * self.rounds(variant)
    }

    /// How a kernel would like to reach a view.
    pub fn access(&self, variant: &Variant, role: Role) -> Access {
        let size = variant.dtype(role).map_or(4, Dtype::size);
        match variant.vectorized {
            true if !role.is_index() => Access::widest(self.width(variant) * size / 4),
            false if size == 2 && variant.by_rows() && self.writes(variant, role) => Access::Atomic,
            _ => Access::Word,
        }
    }

    /// The element types of a kernel's binding arrays, in the order of their bindings.
    pub fn array_types(&self, variant: &Variant) -> Vec<Access> {
        let roles = Role::each(&variant.dtypes);
        let mut types: Vec<_> = roles.map(|(role, _)| self.access(variant, role)).collect();
        types.sort();
        types.dedup();
        types
    }

    /// The length of each of them, or 0 if the kernel can have none. With a binding array, naga's
    /// clamps are wrong on some drivers, so the rule must be one that needs none.
    pub fn array_len(&self, variant: &Variant) -> usize {
        let most = self.limits.max_binding_array_elements_per_shader_stage;
        let len = self.tuning.max_array_slots.min(most / self.array_types(variant).len() as u32);
        if self.knows(variant.rule) && variant.pass < Pass::Gather { len as usize } else { 0 }
    }

    pub fn stream_threads(&self) -> u32 {
        1 << self.tuning.threads.min(self.max_threads()).ilog2()
    }

    /// For the kernels that take a tensor, a row or a sum in each thread.
    pub fn small_threads(&self) -> u32 {
        1 << self.tuning.threads.max(32).min(self.max_threads()).ilog2()
    }

    /// For one workgroup that adds up this many partial sums.
    pub fn summing_threads(&self, partials: u64) -> Result<u32> {
        let most = 1 << self.max_threads().ilog2();
        let limit = "max_compute_invocations_per_workgroup";
        require_limit(limit, partials.div_ceil(LONGEST_LOOP), most)?;
        Ok(partials.div_ceil(256).next_power_of_two().clamp(self.small_threads().into(), most)
            as u32)
    }

    fn max_threads(&self) -> u32 {
        let limits = &self.limits;
        // Each thread has one vec4 of workgroup memory.
        let by_memory = limits.max_compute_workgroup_storage_size / 16;
        limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x)
            .min(by_memory)
    }

    /// A grid of at least `workgroups`. Only streaming passes are cut to fit `limits`,
    /// so the small kernels may have all that the device allows.
    pub fn grid(&self, workgroups: u64) -> Result<[u32; 2]> {
        let fits = workgroups <= self.max_tiles();
        let most = grid_side(if fits { &self.limits } else { &self.device_limits });
        let side = (workgroups as f64).sqrt().ceil() as u64;
        require_limit("max_compute_workgroups_per_dimension", side, most)?;
        let rows = workgroups.div_ceil(most).max(1);
        Ok([workgroups.div_ceil(rows) as u32, rows as u32])
    }

    pub fn max_tiles(&self) -> u64 {
        grid_side(&self.limits).pow(2)
    }

    /// The longest range that is bound. It is capped so that counts of elements stay within 2³⁰.
    pub fn range_bytes(&self) -> u64 {
        self.limits.max_storage_buffer_binding_size.min(1 << 31)
    }

    /// The largest page of state.
    pub fn page_bytes(&self) -> u64 {
        self.range_bytes().min(self.limits.max_buffer_size)
    }

    /// The largest buffer that is always bound whole, such as the table.
    pub fn whole_buffer_bytes(&self) -> u64 {
        let limits = &self.device_limits;
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31)
    }

    /// Where a bound range may start.
    pub fn alignment(&self) -> u64 {
        u64::from(self.limits.min_storage_buffer_offset_alignment).next_power_of_two().max(16)
    }

    pub fn require_bindings(&self, needed: u64) -> Result<()> {
        let available = self.limits.max_storage_buffers_per_shader_stage.into();
        require_limit("max_storage_buffers_per_shader_stage", needed, available)
    }
}
