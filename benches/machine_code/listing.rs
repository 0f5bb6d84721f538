//! Counts instructions in a kernel's disassembly.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

/// One lane's pass through the main loop.
pub struct Counts {
    /// Vector ALU instructions, without those that a branch can skip while it skips no access to
    /// memory. The kernels keep their rare cases in such branches.
    pub ordinary_path: usize,
    /// All vector ALU instructions.
    pub every_branch: usize,
    /// The bytes of each vector load, widest first.
    pub loads: Vec<usize>,
    /// The same for stores.
    pub stores: Vec<usize>,
}

impl Counts {
    pub fn bytes(&self) -> usize {
        self.loads.iter().chain(&self.stores).sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Instruction {
    VectorAlu,
    Load(usize),
    Store(usize),
    Branch { target: usize, conditional: bool },
    Other,
}

fn parse(disassembly: &str) -> Result<Vec<Instruction>> {
    let lines = disassembly.lines().map(|line| line.split(';').next().unwrap_or(line).trim());
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let labels = (0..).zip(&lines).filter_map(|(at, line)| Some((line.strip_suffix(':')?, at)));
    let labels: HashMap<_, usize> = labels.collect();
    let instruction = |line: &&str| {
        let (opcode, operands) = line.split_once(' ').unwrap_or((line, ""));
        Ok(match opcode.splitn(3, '_').collect::<Vec<_>>()[..] {
            ["v", ..] => Instruction::VectorAlu,
            ["buffer" | "global" | "flat", "load", kind] => Instruction::Load(width(kind)?),
            ["buffer" | "global" | "flat", "store", kind] => Instruction::Store(width(kind)?),
            ["s", kind @ ("branch" | "cbranch"), ..] => Instruction::Branch {
                target: *labels.get(operands).with_context(|| format!("no label for `{line}`"))?,
                conditional: kind == "cbranch",
            },
            _ => Instruction::Other,
        })
    };
    lines.iter().map(instruction).collect()
}

/// The bytes of an access, from the end of its opcode in RDNA 2's spelling or RDNA 3's.
fn width(kind: &str) -> Result<usize> {
    Ok(match kind.split('_').find(|part| !["d16", "hi"].contains(part)).unwrap_or(kind) {
        "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => 1,
        "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => 2,
        "dword" | "b32" => 4,
        "dwordx2" | "b64" => 8,
        "dwordx3" | "b96" => 12,
        "dwordx4" | "b128" => 16,
        _ => bail!("an access of unknown width: `{kind}`"),
    })
}

fn bytes(code: &[Instruction]) -> usize {
    let moved = |instruction: &Instruction| match *instruction {
        Instruction::Load(bytes) | Instruction::Store(bytes) => bytes,
        _ => 0,
    };
    code.iter().map(moved).sum()
}

/// Of the innermost loops that access memory, the first that moves the most. If there is none,
/// the kernel is unrolled, and this is the whole of it.
fn main_loop(code: &[Instruction]) -> Range<usize> {
    let mut ends = BTreeMap::new();
    for (at, instruction) in code.iter().enumerate() {
        if let Instruction::Branch { target, .. } = *instruction
            && target <= at
        {
            ends.insert(target, at + 1);
        }
    }
    let moved = |range: &Range<usize>| bytes(&code[range.clone()]);
    let loops = ends.into_iter().map(|(start, end)| start..end);
    let loops: Vec<_> = loops.filter(|range| moved(range) > 0).collect();
    let innermost = loops
        .iter()
        .filter(|outer| !loops.iter().any(|inner| inner != *outer && outer.contains(&inner.start)));
    // A loop that only searches a table moves less than one vec4.
    let streaming = innermost.filter(|range| moved(range) >= 16);
    streaming.rev().max_by_key(|range| moved(range)).cloned().unwrap_or(0..code.len())
}

pub fn count(disassembly: &str) -> Result<Counts> {
    let code = parse(disassembly)?;
    let main = main_loop(&code);
    let skippable = main.clone().filter_map(|at| match code[at] {
        Instruction::Branch { target, conditional: true } if at < target && target < main.end => {
            Some(at..target).filter(|region| bytes(&code[region.clone()]) == 0)
        }
        _ => None,
    });
    let rare: Vec<_> = skippable.collect();
    let mut counts = Counts { ordinary_path: 0, every_branch: 0, loads: vec![], stores: vec![] };
    for at in main {
        match code[at] {
            Instruction::VectorAlu => {
                counts.every_branch += 1;
                counts.ordinary_path += usize::from(!rare.iter().any(|rare| rare.contains(&at)));
            }
            Instruction::Load(bytes) => counts.loads.push(bytes),
            Instruction::Store(bytes) => counts.stores.push(bytes),
            Instruction::Branch { .. } | Instruction::Other => {}
        }
    }
    ensure!(counts.bytes() > 0, "the disassembly has no vector loads or stores");
    counts.loads.sort_by(|a, b| b.cmp(a));
    counts.stores.sort_by(|a, b| b.cmp(a));
    Ok(counts)
}
