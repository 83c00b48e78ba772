//! From SQL text to its syntax tree.

use sqlparser::ast;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::text::{Invalid, Quoted};

/// Bounds the depth of the tree, and with it every recursion over one. Lists do not count.
const MAX_OPERATORS: usize = 2000;

/// Every other word is a name, so that a field can be called `user`, `date` or `interval`.
#[rustfmt::skip]
const KEYWORDS: &[K] = &[
    K::AND, K::AS, K::BETWEEN, K::CASE, K::CAST, K::DISTINCT, K::ELSE, K::END, K::ESCAPE, K::FALSE,
    K::FILTER, K::FROM, K::IGNORE, K::ILIKE, K::IN, K::IS, K::LIKE, K::NOT, K::NULL, K::NULLS, K::OR,
    K::PRECISION, K::RESPECT, K::THEN, K::TRUE, K::TRY_CAST, K::WHEN, K::WHERE,
];

#[derive(Debug)]
struct JobDialect;

impl Dialect for JobDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || matches!(character, '_' | '@')
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || matches!(character, '_' | '@' | '$')
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }
}

/// Parses one whole SQL expression.
pub fn parse(text: &str) -> Result<ast::Expr, Invalid> {
    parse_tokens(text).map_err(|error| {
        let problem = match error {
            ParserError::TokenizerError(problem) | ParserError::ParserError(problem) => problem,
            ParserError::RecursionLimitExceeded => "it is too long or too deeply nested".to_owned(),
        };
        let problem = problem.split(" at Line: ").next().unwrap_or_default();
        let problem = problem.replace("EOF", "the end");
        let problem = problem.replace("Expected:", "expected").replace("found:", "found");
        format!("cannot read {}: {problem}", Quoted(text)).into()
    })
}

fn parse_tokens(text: &str) -> Result<ast::Expr, ParserError> {
    let mut tokens = Tokenizer::new(&JobDialect, text).tokenize()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let is_list_item = |token: &&Token| {
        matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.len() - tokens.iter().filter(is_list_item).count() > MAX_OPERATORS {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let (mut follows_dot, mut follows_as) = (false, false);
    for token in &mut tokens {
        let mut is_as = false;
        if let Token::Word(word) = token {
            // After AS comes a type.
            if follows_dot || !(follows_as || KEYWORDS.contains(&word.keyword)) {
                word.keyword = K::NoKeyword;
            }
            is_as = word.keyword == K::AS;
        }
        (follows_dot, follows_as) = (*token == Token::Period, is_as);
    }
    let mut parser = Parser::new(&JobDialect).with_tokens(tokens);
    let expr = parser.parse_expr()?;
    match parser.next_token().token {
        Token::EOF => Ok(expr),
        extra => Err(ParserError::ParserError(format!(
            "unexpected {extra}; a field name with spaces or signs in it goes in double quotes"
        ))),
    }
}
