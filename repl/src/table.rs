//! Aligned columns, for people.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::output::escape;

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub struct Table<const N: usize> {
    aligns: [Align; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [(&str, Align); N]) -> Self {
        let headings = columns.map(|(heading, _)| heading.to_owned());
        Self { aligns: columns.map(|(_, align)| align), rows: vec![headings] }
    }

    pub fn without_headings() -> Self {
        Self { aligns: [Align::Left; N], rows: Vec::new() }
    }

    pub fn row(&mut self, cells: [&dyn fmt::Display; N]) {
        self.rows.push(cells.map(|cell| escape(&cell.to_string())));
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
        let line = |row: &[String; N]| {
            let cells: [String; N] = std::array::from_fn(|column| {
                let cell = &row[column];
                let padding = " ".repeat(widths[column] - cell.width());
                match self.aligns[column] {
                    Align::Left if column + 1 == N => cell.clone(),
                    Align::Left => format!("{cell}{padding}"),
                    Align::Right => format!("{padding}{cell}"),
                }
            });
            cells.join("  ")
        };
        f.write_str(&self.rows.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::Align::{Left, Right};
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let mut table = Table::new([("CITY", Left), ("N", Right), ("NOTE", Left)]);
        table.row([&"東京都", &7, &"a\tb"]);
        table.row([&"Ulm", &1200, &"c"]);
        assert_eq!(table.to_string(), "CITY       N  NOTE\n東京都     7  a\\tb\nUlm     1200  c");
    }
}
