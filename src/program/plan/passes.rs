//! Which streaming passes each bound tensor takes part in, as chunks.

use super::builder::Builder;
use super::cut::{Chunk, Cutter, pieces};
use super::lines::{LinedTensor, Lines, cut_bands, layout_for};
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::variant::{Pass, Variant};
use crate::program::records::LineLayout;
use crate::program::span::{ByRole, Role, Selection, Span};
use crate::program::state::placement::{Placement, Segment};
use crate::spec::config::TensorSpec;
use crate::spec::error::{Error, Result};
use crate::spec::rule::signature::Scope;
use crate::spec::shape::Matrices;

/// A tensor, with its state and its checked views.
pub struct BoundTensor<'a> {
    pub spec: &'a TensorSpec,
    pub rule: usize,
    pub placement: &'a Placement,
    pub remaps: u32,
    /// Where its column rates start among all of them.
    pub column_lr: Option<u32>,
    pub spans: ByRole<Span>,
    pub selection: Selection,
}

impl BoundTensor<'_> {
    pub fn has(&self, role: Role) -> bool {
        self.spans[role as usize].is_some()
    }

    /// Refuses what the kernels that go by rows or columns cannot do.
    fn check(&self, options: &KernelOptions) -> Result<()> {
        let (TensorSpec { name, shape, .. }, rule) = (self.spec, &options.rules[self.rule]);
        let by_rows = self.selection != Selection::All;
        let has_lines = rule.signature.has(Scope::Row);
        let rows = shape.rows().max(rule.signature.matrices(shape).all_rows());
        if (by_rows || has_lines || self.column_lr.is_some())
            && rows.max(shape.columns()) >= 1 << 30
        {
            return Err(Error::tensor(
                name,
                "a mask, a list, column rates or row-wise state needs under 2^30 rows and columns",
            ));
        }
        if !by_rows {
            return Ok(());
        }
        rule.signature.require_selection(name)?;
        if rule.codec.is_q8() && !shape.columns().is_multiple_of(16) {
            return Err(Error::tensor(
                name,
                format!(
                    "its rows of {} would share q8 blocks of 16 with rows that are not selected: \
                 pad the rows to a multiple of 16, or use f32 state",
                    shape.columns()
                ),
            ));
        }
        require_whole_rows(self.spec, self.placement)
    }
}

/// Refuses a tensor whose rows are so long that its state had to be cut within them.
pub fn require_whole_rows(spec: &TensorSpec, placement: &Placement) -> Result<()> {
    let columns = spec.shape.columns();
    if placement.segments.iter().all(|segment| segment.elements.start.is_multiple_of(columns)) {
        return Ok(());
    }
    let problem = "its rows are too long to select or remap under this device's \
                   `max_storage_buffer_binding_size`";
    Err(Error::tensor(&spec.name, problem))
}

/// The chunks of each streaming pass of a step, in the order that the passes run.
#[derive(Default)]
pub struct Passes {
    pub check_lists: Vec<Chunk>,
    pub measure: Vec<Chunk>,
    pub switch_mode: Vec<Chunk>,
    pub before_rows: Vec<Chunk>,
    pub sum_lines: Vec<Chunk>,
    pub lines: Lines,
    pub reduce: Vec<Chunk>,
    pub update: Vec<Chunk>,
    pub after_rows: Vec<Chunk>,
    /// The outputs of tensors with no gradient, and the zeroing of gradients that have a selection.
    pub outputs: Vec<Chunk>,
}

/// Cuts the passes over one tensor.
struct TensorPasses<'a> {
    options: &'a KernelOptions,
    index: usize,
    tensor: &'a BoundTensor<'a>,
}

impl<'a> TensorPasses<'a> {
    /// A pass over every element of some views, with no state.
    fn plain(&self, roles: &[Role], chunks: &mut Vec<Chunk>) {
        let spans = Role::only(&self.tensor.spans, roles);
        let len = Role::each(&spans).next().map_or(0, |(_, span)| span.len);
        Cutter::new(self.options, self.index, Pass::Outputs, spans)
            .flat(&[Segment::stateless(len)], chunks);
    }

    /// A pass over the selected rows of some views.
    fn cutter(&self, pass: Pass, roles: &[Role]) -> Cutter<'a> {
        let roles = [roles, &[Role::Selection, Role::Count]].concat();
        let mut cutter =
            Cutter::new(self.options, self.index, pass, Role::only(&self.tensor.spans, &roles));
        cutter.variant.selection = self.tensor.selection;
        cutter.variant.rule = (pass >= Pass::MeasureLines).then_some(self.tensor.rule);
        cutter
    }

    fn walk(
        &self,
        cutter: &Cutter<'_>,
        segments: &[Segment],
        chunks: &mut Vec<Chunk>,
    ) -> Result<()> {
        if self.tensor.selection == Selection::All {
            cutter.flat(segments, chunks);
            return Ok(());
        }
        cutter.walk_rows(segments, self.tensor.spec.shape.columns(), chunks)
    }

    /// A pass that runs the rule.
    fn with_rule(
        &self,
        pass: Pass,
        roles: &[Role],
        lines: Option<LineLayout>,
        chunks: &mut Vec<Chunk>,
    ) -> Result<()> {
        let (mut cutter, column_lr) = (self.cutter(pass, roles), self.tensor.column_lr.is_some());
        let mut row_lens = lines.iter().map(|lines| lines.columns.into()).collect::<Vec<u64>>();
        row_lens.extend(column_lr.then(|| self.tensor.spec.shape.columns()));
        let aligned_columns = !row_lens.is_empty() && row_lens.iter().all(|len| len % 4 == 0);
        cutter.variant = Variant { column_lr, aligned_columns, ..cutter.variant };
        let first = chunks.len();
        self.walk(&cutter, &self.tensor.placement.segments, chunks)?;
        for chunk in &mut chunks[first..] {
            chunk.lines = lines.map(|layout| layout_for(chunk, layout).into());
        }
        Ok(())
    }

    fn check_list(&self, builder: &mut Builder<'_>, chunks: &mut Vec<Chunk>) -> Result<()> {
        let (mut cutter, rows) = (self.cutter(Pass::CheckList, &[]), self.tensor.spec.shape.rows());
        let capacity = self.tensor.spans[Role::Selection as usize].map_or(0, |list| list.len);
        if capacity == 0 {
            // An empty range cannot be bound, and the count must still be checked.
            cutter.spans[Role::Selection as usize] = cutter.spans[Role::Count as usize];
        }
        let entries = pieces(0..capacity.max(1), cutter.most_rows(1)?[1]);
        let state = builder.reserve_stamps(rows.max(1))?;
        for mut chunk in cutter.rows(&Segment::stateless(rows.max(1)), 1, entries)? {
            let layout = chunk.rows.as_mut().expect("it has whole rows");
            let tiles = chunk.len.div_ceil(64 * u64::from(self.options.stream_threads()));
            let tiles = tiles.min(self.options.max_tiles());
            (layout.row_tiles, layout.rows, layout.capacity) =
                (tiles as u32, rows as u32, capacity as u32);
            layout.entries = layout.entries.min(layout.capacity);
            let variant = Variant { vectorized: false, ..chunk.variant };
            chunks.push(Chunk { variant, state, tiles, ..chunk });
        }
        Ok(())
    }
}

impl Passes {
    /// Adds the chunks of the bound tensor `index`, whose `StepParams` are at `step_params`.
    pub fn add(
        &mut self,
        builder: &mut Builder<'_>,
        (index, tensor): (usize, &BoundTensor<'_>),
        step_params: u32,
    ) -> Result<()> {
        use Role::{Average, Copy, Grad, Weights};
        let options = builder.options;
        tensor.check(options)?;
        let (own, signature) =
            (TensorPasses { options, index, tensor }, &options.rules[tensor.rule].signature);
        let (by_rows, has_outputs) =
            (tensor.selection != Selection::All, tensor.has(Copy) || tensor.has(Average));
        if options.options.check && tensor.selection == Selection::List {
            own.check_list(builder, &mut self.check_lists)?;
        }
        // Beside a list, even a tensor with no rows has a gradient.
        if by_rows && options.options.zero_grads {
            own.plain(&[Grad], &mut self.outputs);
        }
        if tensor.spec.len() == 0 {
            return Ok(());
        }
        if signature.weights_moment().is_some() {
            let mut cutter = Cutter::new(
                options,
                index,
                Pass::SwitchMode,
                Role::only(&tensor.spans, &[Weights]),
            );
            cutter.variant.rule = Some(tensor.rule);
            cutter.flat(&tensor.placement.segments, &mut self.switch_mode);
        }
        if has_outputs && (by_rows || !tensor.has(Grad)) {
            own.plain(
                &[Weights, Copy, Average],
                if by_rows { &mut self.before_rows } else { &mut self.outputs },
            );
        }
        if by_rows && tensor.has(Average) {
            own.plain(&[Weights, Average], &mut self.after_rows);
        }
        if tensor.spans[Grad as usize].is_none_or(|grad| grad.len == 0) {
            return Ok(());
        }

        let lines = signature
            .has(Scope::Row)
            .then(|| self.add_lines(builder, &own, step_params))
            .transpose()?;
        if options.options.check && lines.is_none() {
            let whole = [Segment::stateless(tensor.spec.len())];
            own.walk(&own.cutter(Pass::Measure, &[Grad]), &whole, &mut self.measure)?;
        }
        if signature.reduces {
            own.with_rule(Pass::Reduce, &[Weights, Grad], lines, &mut self.reduce)?;
        }
        let mut roles = vec![Weights, Copy];
        roles.extend(
            (signature.update_reads_gradient || options.options.zero_grads).then_some(Grad),
        );
        roles.extend((!by_rows).then_some(Average));
        own.with_rule(Pass::Update, &roles, lines, &mut self.update)
    }

    fn add_lines(
        &mut self,
        builder: &mut Builder<'_>,
        own: &TensorPasses<'_>,
        step_params: u32,
    ) -> Result<LineLayout> {
        let (BoundTensor { spec, rule, placement, .. }, options) = (own.tensor, own.options);
        let signature = &options.rules[*rule].signature;
        let mut matrices = signature.matrices(&spec.shape);
        if let Some(selection) = own.tensor.spans[Role::Selection as usize] {
            matrices = Matrices { rows: selection.len, ..matrices };
        }
        let state = |scope| placement.line_span(signature, &spec.shape, scope);
        let row_state = state(Scope::Row).expect("the tensor is not empty");
        let tensor = LinedTensor {
            rule: *rule,
            matrices,
            row_state,
            column_state: state(Scope::Column),
            step_params,
        };
        let exact = own.cutter(Pass::SumLines, &[Role::Weights, Role::Grad]);
        let layout = self.lines.add(builder, &tensor, &exact)?;
        self.sum_lines.extend(cut_bands(&exact, layout, spec.len())?);
        if options.options.check {
            self.measure.extend(cut_bands(
                &own.cutter(Pass::MeasureLines, &[Role::Grad]),
                layout,
                spec.len(),
            )?);
        }
        Ok(layout)
    }
}
