-- Made-up customers and orders.
CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL, country text NOT NULL);

CREATE TABLE orders (
    id serial PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    amount numeric(10, 2) NOT NULL,
    status text NOT NULL DEFAULT 'open',
    placed timestamp(3) NOT NULL DEFAULT localtimestamp,
    due date NOT NULL DEFAULT current_date + (random() * 5)::integer,
    note text NOT NULL DEFAULT ''
);

-- A long note is then stored apart from its row, and the log leaves it out of a change to another column.
ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;

INSERT INTO customers
SELECT n, 'Customer ' || n, (ARRAY['BR', 'DE', 'IN', 'JP', 'US'])[1 + n % 5] FROM generate_series(1, 100) n;

INSERT INTO orders (customer_id, amount, note)
SELECT 1 + n % 100, random() * 500, repeat('Ring twice. ', CASE n % 10 WHEN 0 THEN 400 ELSE 0 END)
FROM generate_series(1, 1000) n;
