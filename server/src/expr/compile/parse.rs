//! From SQL text to its syntax tree.

use itertools::Itertools;
use sqlparser::ast;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::text::{Invalid, Quoted};
use crate::time::DatePart;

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

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<ast::Expr, ParserError>> {
        let is_interval = is_word(&parser.peek_token_ref().token, "interval")
            && matches!(
                parser.peek_nth_token_ref(1).token,
                Token::SingleQuotedString(_) | Token::Number(..) | Token::LParen
            );
        is_interval.then(|| interval(parser))
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }
}

fn is_word(token: &Token, name: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(name))
}

/// `INTERVAL '5 minutes'`, `INTERVAL 5 MINUTE` or `INTERVAL (n) MINUTE`.
fn interval(parser: &mut Parser) -> Result<ast::Expr, ParserError> {
    parser.next_token();
    let value = Box::new(parser.parse_prefix()?);
    let has_unit = matches!(&parser.peek_token_ref().token, Token::Word(it) if DatePart::unit(&it.value).is_ok());
    let unit = has_unit.then(|| parser.parse_identifier()).transpose()?;
    Ok(ast::Expr::Interval(ast::Interval {
        value,
        leading_field: unit.map(ast::DateTimeField::Custom),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// Respells what SQL writes with words that are otherwise names: `EXTRACT(hour FROM t)` as a call of
/// `date_part`, and `DATE '2025-01-01'` as a cast.
fn respell(mut tokens: &[Token]) -> Vec<Token> {
    let (mut respelt, word) = (Vec::new(), |text| Token::make_word(text, None));
    while let Some((first, rest)) = tokens.split_first() {
        let is_time_type =
            || ["timestamp", "timestamptz", "date"].iter().any(|it| is_word(first, it));
        tokens = match rest {
            [Token::LParen, part, from, rest @ ..]
                if is_word(first, "extract") && is_word(from, "from") =>
            {
                let part = if let Token::Word(it) = part {
                    Token::SingleQuotedString(it.value.clone())
                } else {
                    part.clone()
                };
                respelt.extend([word("date_part"), Token::LParen, part, Token::Comma]);
                rest
            }
            [text @ Token::SingleQuotedString(_), rest @ ..] if is_time_type() => {
                respelt.extend([
                    word("CAST"),
                    Token::LParen,
                    text.clone(),
                    word("AS"),
                    first.clone(),
                    Token::RParen,
                ]);
                rest
            }
            _ => {
                respelt.push(first.clone());
                rest
            }
        };
    }
    respelt
}

/// Puts commas in place of the words of `substring(s FROM 2 FOR 3)`.
fn respell_substrings(tokens: &mut [Token]) {
    // For each open parenthesis: whether it is a substring's, and whether that has had its FROM.
    let mut open = Vec::new();
    for index in 1..tokens.len() {
        let [.., before, token] = &mut tokens[..=index] else { continue };
        match (&*token, open.last_mut()) {
            (Token::LParen, _) => open.push((is_word(before, "substring"), false)),
            (Token::RParen, _) => drop(open.pop()),
            (word, Some((true, has_start)))
                if is_word(word, if *has_start { "for" } else { "from" }) =>
            {
                (*token, *has_start) = (Token::Comma, true)
            }
            _ => {}
        }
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
    let mut tokens = respell(&tokens);
    respell_substrings(&mut tokens);
    let starts_zone =
        |it: &[Token]| it.iter().zip(["at", "time", "zone"]).all(|(it, name)| is_word(it, name));
    let zones = Vec::from_iter(tokens.windows(3).positions(starts_zone));
    let (mut follows_dot, mut follows_as) = (false, false);
    for (index, token) in tokens.iter_mut().enumerate() {
        if zones.iter().any(|start| (*start..start + 3).contains(&index)) {
            continue;
        }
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
