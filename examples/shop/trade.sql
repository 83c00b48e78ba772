-- For pgbench, which runs it again and again. Each statement is a transaction.
\set buyer random(1, 100)
\set mover random(1, 500)
\set country random(1, 5)
\set changed random(1, 2000)
\set cancelled random(1, 10000)
\set deleted random(1, 10000)
INSERT INTO orders (customer_id, amount) VALUES (:buyer, random() * 500);
UPDATE orders SET amount = random() * 500, customer_id = :buyer WHERE id = :changed;
UPDATE orders SET status = 'cancelled' WHERE id = :cancelled;
DELETE FROM orders WHERE id = :deleted;
UPDATE customers SET country = (ARRAY['BR', 'DE', 'IN', 'JP', 'US'])[:country] WHERE id = :mover;
