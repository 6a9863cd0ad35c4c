"""The pendulum's picture. The camera follows the cart, so the marked ground moves."""

import math
import os
from typing import NamedTuple

import gymnasium as gym
import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

WIDTH, HEIGHT = 640, 368  # multiples of 16, as video encoders want
OVERSAMPLING = 2  # shapes are drawn this much larger, then shrunk, to smooth their edges
POLE, GROUND, PIVOT, MIDDLE = 200, 304, 252, WIDTH // 2

SKY, EARTH, MARK, INK = "#f7f9fc", "#e2e7ef", "#a5b0c1", "#263247"
CART, UPRIGHT, FALLEN, PUSH, SHOVE = "#3567b5", "#eea032", "#d1453b", "#1d9478", "#a347ba"

Point = tuple[float, float]


class Scene(NamedTuple):
    angle: float
    position: float  # of the cart, in pole lengths
    push: float
    shove: float
    seconds: float
    fallen: bool


class Canvas:
    """Shapes and text, placed in the pixels of the finished picture."""

    def __init__(self) -> None:
        pygame.font.init()
        self.surface = pygame.Surface((OVERSAMPLING * WIDTH, OVERSAMPLING * HEIGHT), depth=32)
        self.surface.fill(SKY)

    def box(self, colour: str, rectangle: tuple[float, ...], rounding: int = 0) -> None:
        scaled = [OVERSAMPLING * side for side in rectangle]
        pygame.draw.rect(self.surface, colour, scaled, border_radius=OVERSAMPLING * rounding)

    def disc(self, colour: str, centre: Point, radius: float) -> None:
        scaled = OVERSAMPLING * pygame.Vector2(centre)
        pygame.draw.circle(self.surface, colour, scaled, OVERSAMPLING * radius)

    def polygon(self, colour: str, corners: list[Point]) -> None:
        scaled = [(OVERSAMPLING * x, OVERSAMPLING * y) for x, y in corners]
        pygame.draw.polygon(self.surface, colour, scaled)
        pygame.draw.aalines(self.surface, colour, True, scaled)

    def rod(self, colour: str, foot: Point, angle: float, length: float, radius: float) -> None:
        """A bar with round ends, `angle` clockwise from straight up."""
        (x, y), sin, cos = foot, math.sin(angle), math.cos(angle)
        outline = [(0, -radius), (length, -radius), (length, radius), (0, radius)]
        self.polygon(colour, [(x + u * sin + v * cos, y - u * cos + v * sin) for u, v in outline])
        self.disc(colour, foot, radius)
        self.disc(colour, (x + length * sin, y - length * cos), radius)

    def text(self, colour: str, words: str, size: int, **anchor: Point) -> None:
        image = pygame.font.Font(None, OVERSAMPLING * size).render(words, True, colour)
        place = {name: OVERSAMPLING * pygame.Vector2(point) for name, point in anchor.items()}
        self.surface.blit(image, image.get_rect(**place))


def draw_ground(canvas: Canvas, position: float) -> None:
    canvas.box(EARTH, (0, GROUND, WIDTH, HEIGHT - GROUND))
    canvas.box(MARK, (0, GROUND, WIDTH, 2))
    nearest = round(4 * position)
    for quarter in range(nearest - 7, nearest + 8):
        x = MIDDLE + POLE * (quarter / 4 - position)
        canvas.box(MARK, (x - 1, GROUND, 2, 9 if quarter % 4 else 20))
        if quarter % 4 == 0:
            canvas.text("#69778d", str(quarter // 4), 20, midtop=(x, GROUND + 26))


def draw_cart(canvas: Canvas, scene: Scene) -> None:
    canvas.box(CART, (MIDDLE - 58, PIVOT, 116, 38), rounding=9)
    for x in (MIDDLE - 34, MIDDLE + 34):
        hub = (x, GROUND - 13)
        canvas.disc(INK, hub, 13)
        canvas.disc(EARTH, hub, 7)
        canvas.rod(INK, hub, scene.position * POLE / 13, 7, 1.5)
    canvas.rod(FALLEN if scene.fallen else UPRIGHT, (MIDDLE, PIVOT), scene.angle, POLE, 6)
    canvas.disc(INK, (MIDDLE, PIVOT), 10)
    canvas.disc(SKY, (MIDDLE, PIVOT), 4)


def draw_force(canvas: Canvas, colour: str, force: float, distance: float, label: str) -> None:
    """An arrow that points at the cart from the side that the force comes from."""
    force = round(force, 1)  # a regulator at rest pushes with next to nothing
    if force == 0:
        return
    side = -math.copysign(1, force)
    length = 24 + 76 * abs(force) / (abs(force) + 50)
    half = [(18, 11), (18, 4), (length, 4)]
    outline = [(0, 0), *half, *[(u, -v) for u, v in reversed(half)]]
    canvas.polygon(colour, [(MIDDLE + side * (distance + u), PIVOT + 19 + v) for u, v in outline])
    above = (MIDDLE + side * (distance + length / 2), PIVOT + 4)
    canvas.text(colour, f"{label}{abs(force):.3g} N", 22, midbottom=above)


def picture(scene: Scene) -> pygame.Surface:
    canvas = Canvas()
    draw_ground(canvas, scene.position)
    for y in range(PIVOT - POLE - 14, PIVOT, 12):
        canvas.box(EARTH, (MIDDLE - 1, y, 2, 6))
    draw_cart(canvas, scene)
    draw_force(canvas, PUSH, scene.push, 64, "")
    draw_force(canvas, SHOVE, scene.shove, 170, "shove ")
    canvas.text(INK, f"{scene.seconds:.1f} s", 34, topleft=(22, 20))
    canvas.text(INK, f"{math.degrees(scene.angle):+.0f}°", 34, topright=(WIDTH - 22, 20))
    return pygame.transform.smoothscale(canvas.surface, (WIDTH, HEIGHT))


def pixels(scene: Scene) -> np.ndarray:
    data = bytearray(pygame.image.tobytes(picture(scene), "RGB"))
    return np.frombuffer(data, np.uint8).reshape(HEIGHT, WIDTH, 3)


class Window:
    """Shows scenes in real time. Events stay in pygame's queue, for the caller to read."""

    def __init__(self) -> None:
        advice = 'use render_mode="rgb_array" and save the frames as a video'
        try:
            pygame.display.init()
        except pygame.error as error:
            raise gym.error.Error(f"cannot open a window ({error}); {advice}") from error
        # With no display SDL picks a driver that shows nothing. Accept one only if it was chosen.
        driver = pygame.display.get_driver()
        if driver in ("offscreen", "dummy") and os.environ.get("SDL_VIDEODRIVER") != driver:
            pygame.display.quit()
            raise gym.error.Error(f"there is no display to open a window on; {advice}")
        pygame.display.set_caption("Inverted pendulum")
        self.screen = pygame.display.set_mode((WIDTH, HEIGHT))
        self.clock = pygame.time.Clock()

    def show(self, scene: Scene, frames_per_second: float) -> None:
        self.screen.blit(picture(scene), (0, 0))
        pygame.event.pump()
        self.clock.tick(frames_per_second)
        pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()
