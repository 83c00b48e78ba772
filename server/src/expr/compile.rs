//! From SQL text to [`Expr`].

use sqlparser::ast;
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::{Expr, Fields, Path, Segment};
use crate::text::Quoted;

/// Parses one whole SQL expression.
pub fn parse(text: &str) -> Result<ast::Expr, String> {
    let whole = |mut parser: Parser| {
        let expr = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expr)
    };
    let parsed = Parser::new(&GenericDialect).try_with_sql(text).and_then(whole);
    parsed.map_err(|error| format!("cannot read {}: {error}", Quoted(text)))
}

/// Compiles the expressions of one job, and collects the fields that they use.
#[derive(Default)]
pub struct Compiler {
    fields: Fields,
}

impl Compiler {
    pub fn compile(&mut self, expr: &ast::Expr) -> Result<Expr, String> {
        match expr {
            ast::Expr::Identifier(name) => {
                let path = Path(vec![Segment::Name(name.value.clone())]);
                Ok(Expr::Slot(self.fields.slot_of(path)))
            }
            other => Err(format!("{} is not a field name", Quoted(&other.to_string()))),
        }
    }

    /// An expression for the whole event, as a JSON object.
    pub fn whole_event(&mut self) -> Expr {
        Expr::Slot(self.fields.slot_of(Path::default()))
    }

    pub fn finish(self) -> Fields {
        self.fields
    }
}
