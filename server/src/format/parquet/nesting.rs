//! A file's structs, lists and maps, and how one row of each is put together from its columns.

use std::ops::Range;

use bumpalo::Bump;
use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::column::Column;
use crate::expr::{Datum, Fault, Segment};
use crate::format::Limits;
use crate::format::binary::{JsonWriter, Shape, in_field};
use crate::format::projection::Projection;

/// It has at least one column, unless it is the root of a file that has none.
#[derive(Clone)]
pub struct Node {
    kind: Kind,
    /// The definition level from which it is not null.
    defined: i16,
    /// Its columns, among those of the file.
    pub leaves: Range<usize>,
}

#[derive(Clone)]
enum Kind {
    Leaf {
        is_json: bool,
    },
    Struct(Vec<(String, Node)>),
    /// Each item after the first starts at this repetition level. A map's items are a key and a value.
    List {
        item: Box<Node>,
        repetition: i16,
        is_map: bool,
    },
}

/// The levels that the fields on the way to a node add up to.
#[derive(Clone, Copy, Default)]
struct Depth {
    defined: i16,
    repetition: i16,
}

impl Node {
    pub fn root(schema: &SchemaDescriptor) -> Self {
        Self::of_content(schema.root_schema(), Depth::default(), 0)
    }

    /// `first` is the number of its first column.
    fn of_field(field: &Type, outer: Depth, first: usize) -> Self {
        let info = field.get_basic_info();
        match info.has_repetition().then(|| info.repetition()) {
            Some(Repetition::REPEATED) => {
                Self::list(outer, false, |inner| Self::of_content(field, inner, first))
            }
            Some(Repetition::OPTIONAL) => {
                Self::of_content(field, Depth { defined: outer.defined + 1, ..outer }, first)
            }
            _ => Self::of_content(field, outer, first),
        }
    }

    fn list(outer: Depth, is_map: bool, item: impl FnOnce(Depth) -> Self) -> Self {
        let repetition = outer.repetition + 1;
        let item = Box::new(item(Depth { defined: outer.defined + 1, repetition }));
        Self {
            leaves: item.leaves.clone(),
            defined: outer.defined,
            kind: Kind::List { item, repetition, is_map },
        }
    }

    /// What a field is where it is there.
    fn of_content(field: &Type, depth: Depth, first: usize) -> Self {
        let (annotation, defined) = (field.get_basic_info().converted_type(), depth.defined);
        if field.is_primitive() {
            return Self {
                kind: Kind::Leaf { is_json: annotation == ConvertedType::JSON },
                defined,
                leaves: first..first + 1,
            };
        }
        if let [repeated] = field.get_fields()
            && let info = repeated.get_basic_info()
            && info.has_repetition()
            && info.repetition() == Repetition::REPEATED
            && let ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE =
                annotation
        {
            let members = if repeated.is_group() { repeated.get_fields() } else { &[] };
            // Older writers have no level around the item, and mark a struct of one field by these names.
            let is_item = ["array", &format!("{}_tuple", field.name())].contains(&repeated.name());
            return Self::list(depth, annotation != ConvertedType::LIST, |inner| match members {
                [item] if !is_item => Self::of_field(item, inner, first),
                _ => Self::of_content(repeated, inner, first),
            });
        }
        let (mut members, mut end) = (Vec::new(), first);
        for member in field.get_fields() {
            let node = Self::of_field(member, depth, end);
            end = node.leaves.end;
            members.extend((!node.leaves.is_empty()).then(|| (member.name().to_owned(), node)));
        }
        Self { kind: Kind::Struct(members), defined, leaves: first..end }
    }

    fn member(&self, segment: &Segment) -> Option<&(String, Self)> {
        let (Kind::Struct(members), Segment::Name(name)) = (&self.kind, segment) else {
            return None;
        };
        members.iter().find(|member| member.0 == *name)
    }

    /// The key and the value of a map.
    fn pair(&self) -> Option<[&Self; 2]> {
        let Kind::List { item, is_map: true, .. } = &self.kind else { return None };
        let Kind::Struct(members) = &item.kind else { return None };
        if let [(_, key), (_, value)] = &members[..] { Some([key, value]) } else { None }
    }
}

impl Shape for Node {
    fn members_at(&self, path: &[Segment]) -> Option<Vec<&str>> {
        let node = path.iter().try_fold(self, |node, segment| match (&node.kind, node.pair()) {
            (_, Some([_, value])) => Some(value),
            (Kind::List { item, .. }, _) => Some(&**item),
            _ => node.member(segment).map(|(_, member)| member),
        })?;
        match &node.kind {
            Kind::Struct(members) => Some(members.iter().map(|(name, _)| name.as_str()).collect()),
            Kind::Leaf { is_json: true } => None,
            _ => node.pair().is_none().then(Vec::new),
        }
    }
}

/// A value that is read from each row, and what the job takes of it. It is one column wherever only structs
/// lead to that, so that the rest of them are not read.
pub struct Output {
    name: String,
    pub node: Node,
    wanted: Projection,
}

impl Output {
    pub fn all(root: &Node, wanted: &Projection) -> Vec<Self> {
        let mut outputs = Vec::new();
        if !root.leaves.is_empty() {
            Self::find("*", root, wanted, &mut outputs);
        }
        outputs
    }

    fn find(name: &str, node: &Node, wanted: &Projection, outputs: &mut Vec<Self>) {
        let mut add =
            |wanted| outputs.push(Self { name: name.to_owned(), node: node.clone(), wanted });
        if !matches!(node.kind, Kind::Struct(_)) {
            return add(wanted.clone());
        }
        if wanted.slot.is_some() {
            add(wanted.without_parts());
        }
        for (segment, part) in &wanted.parts {
            node.member(segment).inspect(|(name, member)| Self::find(name, member, part, outputs));
        }
    }

    /// Takes it from the next row of its `columns`.
    #[inline]
    pub fn take<'a>(
        &self,
        columns: &'a [Column],
        slots: &mut [Datum<'a>],
        limits: Limits,
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        let datum = match (&self.node.kind, columns) {
            (Kind::Leaf { .. }, [column]) => column.take(limits, arena),
            _ => self.assemble(columns, limits, arena),
        };
        datum
            .and_then(|it| self.wanted.fill(it, slots, arena))
            .map_err(|fault| in_field(&self.name, fault))
    }

    fn assemble<'a>(
        &self,
        columns: &'a [Column],
        limits: Limits,
        arena: &'a Bump,
    ) -> Result<Datum<'a>, Fault> {
        let (first, json) = (self.node.leaves.start, JsonWriter::new(limits));
        let mut assembly = Assembly { columns, first, limits, arena, json, written: Ok(()) };
        assembly.write(&self.node, 0);
        assembly.written.and_then(|()| assembly.json.finish(arena))
    }
}

/// It goes on to the end of the row after a fault, so that the next row starts in its place.
struct Assembly<'a> {
    columns: &'a [Column],
    /// The number of the first of them in the file.
    first: usize,
    limits: Limits,
    arena: &'a Bump,
    json: JsonWriter,
    written: Result<(), Fault>,
}

impl<'a> Assembly<'a> {
    fn put(&mut self, write: impl FnOnce(&mut JsonWriter) -> Result<(), Fault>) {
        if self.written.is_ok() {
            self.written = write(&mut self.json);
        }
    }

    fn columns_of(&self, node: &Node) -> &'a [Column] {
        &self.columns[node.leaves.start - self.first..node.leaves.end - self.first]
    }

    fn enclosed(&mut self, [open, close]: [u8; 2], depth: usize, write: impl FnOnce(&mut Self)) {
        let limits = self.limits;
        self.put(|json| {
            (depth < limits.max_nesting).then(|| json.open(open)).ok_or_else(|| limits.too_deep())
        });
        write(self);
        if self.written.is_ok() {
            self.json.close(close);
        }
    }

    fn write(&mut self, node: &Node, depth: usize) {
        let (columns, limits, arena) = (self.columns_of(node), self.limits, self.arena);
        let (leader, pass_all) =
            (&columns[0], || columns.iter().for_each(|column| _ = column.pass()));
        match &node.kind {
            Kind::Leaf { .. } => {
                let datum = leader.take(limits, arena);
                self.put(|json| json.value(datum?));
            }
            _ if leader.definition() < node.defined => {
                pass_all();
                self.put(|json| json.value(Datum::Null));
            }
            Kind::Struct(members) => self.enclosed(*b"{}", depth, |this| {
                for (name, member) in members {
                    this.put(|json| json.name(name));
                    this.write(member, depth + 1);
                }
            }),
            Kind::List { item, repetition, .. } => {
                let pair = node.pair().filter(|[key, _]| matches!(key.kind, Kind::Leaf { .. }));
                self.enclosed(if pair.is_some() { *b"{}" } else { *b"[]" }, depth, |this| {
                    if leader.definition() == node.defined {
                        return pass_all();
                    }
                    loop {
                        if pair.is_some() {
                            let key = leader.take(limits, arena);
                            this.put(|json| json.name(key?.to_key(arena).unwrap_or_default()));
                        }
                        this.write(pair.map_or(&**item, |[_, value]| value), depth + 1);
                        if leader.repetition() != *repetition {
                            return;
                        }
                    }
                });
            }
        }
    }
}
