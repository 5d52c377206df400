"""The baseline: our plant, network and controller objects on plain aiomqtt, json and TCP_NODELAY.

Usage: plain_aiomqtt.py ROLE PORT SCENARIO. It records nothing and never retransmits.
The plant prints its steps/s and its cost.
"""

import asyncio
import json
import socket
import sys
import time

import aiomqtt
import numpy as np

from lossyloop.simulation.loop import Loop
from node_core.packets import NO_COMMAND, Acknowledgement, Actuation, Command, Observation

SUBSCRIPTIONS = {
    "plant": ["actuation"],
    "channel": ["state", "command"],
    "controller": ["observation", "ack"],
}


async def publish_json(client: aiomqtt.Client, topic: str, **fields: object) -> None:
    await client.publish(f"plain/{topic}", json.dumps(fields))


def decode_acknowledgement(k: int, fields: dict) -> Acknowledgement:
    v = np.array([fields["v"]])
    return Acknowledgement(k, fields["delivered"], k if fields["delivered"] else NO_COMMAND, v, v)


async def run_plant(client: aiomqtt.Client, loop: Loop) -> None:
    plant, start_time = loop.plant, time.perf_counter()
    await publish_json(client, "state", k=0, x=plant.measure_output().tolist()[0])
    async for message in client.messages:
        fields = json.loads(message.payload)
        if fields["v"] is not None:
            plant.actuator.receive_actuation(Actuation(plant.k, True, np.array([fields["v"]])))
        receipt = plant.step()
        if plant.k == loop.context.steps:
            print(plant.k / (time.perf_counter() - start_time), plant.cost.item())
            return
        x, v = plant.measure_output().tolist()[0], receipt.v.tolist()[0]
        await publish_json(client, "state", k=plant.k, x=x, v=v, delivered=receipt.delivered)


async def run_channel(client: aiomqtt.Client, loop: Loop) -> None:
    async for message in client.messages:
        fields = json.loads(message.payload)
        k = fields["k"]
        outcome = loop.network.resolve_step(k)
        if message.topic.value == "plain/state":
            receipt = decode_acknowledgement(k - 1, fields) if k else None
            for ack in loop.network.transmit_receipt(outcome, receipt):
                await publish_json(client, "ack", k=ack.k, delivered=ack.delivered, v=ack.v.tolist()[0])
            await publish_json(client, "observation", k=k, x=fields["x"])
        else:
            v = None
            if fields["u"] is not None:
                command = Command(k, True, np.array([fields["u"]]), np.array([[fields["sector"]]]))
                actuation = loop.network.transmit_command(outcome, command)
                v = actuation.v.tolist()[0] if actuation.arrives else None
            await publish_json(client, "actuation", k=k, v=v)


async def run_controller(client: aiomqtt.Client, loop: Loop) -> None:
    acks = []
    async for message in client.messages:
        fields = json.loads(message.payload)
        if message.topic.value == "plain/ack":
            acks = [decode_acknowledgement(fields["k"], fields)]
            continue
        y = np.array([fields["x"]])
        command = loop.controller.step(
            Observation(fields["k"], True, y, loop.controller.initial_quantizer, True), acks
        )
        u, sector = (command.u.tolist()[0], command.sector.item()) if command.sent else (None, None)
        await publish_json(client, "command", k=command.k, u=u, sector=sector)


async def main(role: str, port: str, scenario: str) -> None:
    loop = Loop(scenario)
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", int(port), socket_options=no_delay) as client:
        for topic in SUBSCRIPTIONS[role]:
            await client.subscribe(f"plain/{topic}")
        print("ready", flush=True)
        await {"plant": run_plant, "channel": run_channel, "controller": run_controller}[role](client, loop)


if __name__ == "__main__":
    np.seterr(all="ignore")
    asyncio.run(main(*sys.argv[1:]))
