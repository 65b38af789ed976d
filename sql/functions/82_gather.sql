-- A gather is a step that waits for a batch of child jobs. This file also reads the results of any
-- composition's members.

-- Stores a gather step together with its batch, and returns [state, value, composition_id].
create function pgsquehub._gather(step pgsquehub._new_step, children pgsquehub._new_item[], lease float8)
returns json
language plpgsql as $$
declare
    taken constant json := pgsquehub._take_steps(array[step], lease) -> 0;
    batch text;
begin
    -- The step may have been refused, or have got its batch from an earlier call whose reply was lost.
    if taken ->> 0 <> 'waiting' or taken ->> 2 is not null then
        return taken;
    end if;
    batch := pgsquehub._compose(children, null, null, null);
    update pgsquehub.queue_compositions set is_gather = true where id = batch;
    update pgsquehub.queue_steps set composition_id = batch where job_id = step.job_id and position = step.position;
    return json_build_array('waiting', null, batch);
end $$;

-- Deletes the batches of gathers that finished a week ago, since no user made them and would think to prune them.
-- It stops at the batch that takes it past `max_rows` members, and returns how many members it deleted.
create function pgsquehub._tidy_gathers(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    batch record;
    deleted integer := 0;
begin
    for batch in
        select id, total from pgsquehub.queue_compositions
        where is_gather and finished_at < now - interval '168 hours'
        order by finished_at limit max_rows
        for update skip locked
    loop
        perform pgsquehub._delete_compositions(array[batch.id]);
        deleted := deleted + batch.total;
        exit when deleted >= max_rows;
    end loop;
    return deleted;
end $$;

-- Returns the batches that these jobs wait for.
create function pgsquehub._active_gathers(job_ids bigint[]) returns text[]
language plpgsql stable as $$
begin
    return array(
        select composition_id from pgsquehub.queue_steps
        where job_id = any (job_ids) and state = 'waiting' and kind = 'gather'
    );
end $$;

-- Keeps the results of jobs that are about to be deleted, if they are a gather's children.
create function pgsquehub._keep_for_parents(outcomes pgsquehub._outcome[]) returns void
language plpgsql as $$
begin
    insert into pgsquehub.queue_children (composition_id, position, job_id, job, state, result, message)
    select j.composition_id, j.position, j.id, j.job, 'succeeded', o.result, o.message
    from unnest(outcomes) o join pgsquehub.queue_jobs j on j.id = any (array[o.id])
    where exists (select from pgsquehub.queue_steps s where s.composition_id = j.composition_id offset 0);
end $$;

-- Ends the step that waits for a batch that has finished, if there is one, and wakes its job.
create function pgsquehub._end_gather(batch text, all_succeeded boolean) returns void
language plpgsql as $$
declare
    parent bigint;
begin
    update pgsquehub.queue_steps
    set state = case when all_succeeded then 'done' else 'failed' end, finished_at = clock_timestamp()
    where composition_id = batch
    returning job_id into parent;
    if not found then
        return;
    end if;
    if not all_succeeded then
        insert into pgsquehub.queue_children (composition_id, position, job_id, job, state, message)
        select batch, i.position, i.job_id, i.job, i.state, (
            select f.error_type || ': ' || left(f.message, 500) from pgsquehub.queue_failed_jobs f
            where f.id = i.job_id
        )
        from pgsquehub.queue_composition_items i
        where i.composition_id = batch and i.state in ('failed', 'cancelled');
    end if;
    perform pgsquehub._resume_job(parent);
end $$;

-- Returns the first of some members as JSON, up to the one with which their results pass 4 MB.
create function pgsquehub._first_results(members pgsquehub.queue_children[]) returns json
language sql stable as $$
    select coalesce(json_agg(to_jsonb(m) - '{composition_id, bytes_before}'::text[]), '[]') from (
        select *, sum(octet_length(result)) over (rows between unbounded preceding and 1 preceding) as bytes_before
        from unnest(members)
    ) m
    where coalesce(bytes_before, 0) <= 4000000
$$;

-- Returns a page of a gather's results and failures.
create function pgsquehub._list_children(batch text, after integer, max_members integer) returns json
language plpgsql stable as $$
begin
    return pgsquehub._first_results(array(
        select c from pgsquehub.queue_children c where composition_id = batch and position > after
        order by position limit max_members
    ));
end $$;

create function pgsquehub._kept_results(composition text) returns setof pgsquehub.queue_children
language sql stable as $$
    select i.composition_id, i.position, i.job_id, i.job, r.state, r.result::text, r.message
    from pgsquehub.queue_composition_items i, lateral (
        select * from pgsquehub.queue_results r where r.job_id = i.job_id offset 0
    ) r
    where i.composition_id = composition and r.state = 'succeeded' and r.expires_at > (select pgsquehub._now())
$$;

-- Returns a page of the results that a composition's members have kept.
create function pgsquehub._list_results(composition text, after integer, max_members integer) returns json
language plpgsql stable as $$
begin
    return pgsquehub._first_results(array(
        select r from pgsquehub._kept_results(composition) r where position > after
        order by position limit max_members
    ));
end $$;

create function pgsquehub.composition_results(id text) returns table (job_id bigint, job text, result json)
language plpgsql stable as $$
begin
    return query
    select r.job_id, r.job, r.result::json from pgsquehub._kept_results(lower(btrim(id))) r order by r.position;
end $$;

comment on function pgsquehub.composition_results is 'The results that a composition''s members have kept, in order.';

call pgsquehub._pin_plans(
    'pgsquehub._gather', 'pgsquehub._list_children', 'pgsquehub._list_results', 'pgsquehub.composition_results'
);
