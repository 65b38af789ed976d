"""Takes orders over HTTP. An order and the job that invoices it are stored in one transaction."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Path
from pydantic import BaseModel, Field
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from pgsquehub import AsyncQueue, Worker, job

engine = create_async_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
sessions = async_sessionmaker(engine, expire_on_commit=False)
queue = AsyncQueue()


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str]
    invoice: Mapped[str | None]


@job(tries=5)
async def write_invoice(order_id: int) -> None:
    async with sessions.begin() as session:
        order = await session.get_one(Order, order_id)
        order.invoice = f"Invoice {order.id}: {order.item}"


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with queue, Worker(queue):
        yield
    await engine.dispose()


async def open_session() -> AsyncIterator[AsyncSession]:
    async with sessions() as session:
        yield session


app = FastAPI(lifespan=lifespan)
Session = Annotated[AsyncSession, Depends(open_session)]


class NewOrder(BaseModel):
    item: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")


class ShownOrder(BaseModel, from_attributes=True):
    id: int
    item: str
    invoice: str | None


@app.post("/orders", status_code=201)
async def place_order(new: NewOrder, session: Session) -> ShownOrder:
    order = Order(item=new.item, invoice=None)
    session.add(order)
    await session.flush()  # gives the order its id
    await queue.dispatch(write_invoice(order.id), within=session)
    await session.commit()
    return ShownOrder.model_validate(order)


@app.get("/orders/{order_id}")
async def show_order(order_id: Annotated[int, Path(ge=1, lt=2**31)], session: Session) -> ShownOrder:
    order = await session.get(Order, order_id)
    if order is None:
        raise HTTPException(404, "There is no such order.")
    return ShownOrder.model_validate(order)
